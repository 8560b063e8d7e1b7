"""Turns prose and identifiers into the terms that keyword search compares."""

import re
import sys
import unicodedata

import Stemmer

from trunkline.connectors.naming import split_words

_UNSPACED = "\u0e01-\u0e4e\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, kana, Han, Hangul.
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_WORD = re.compile(r"[^\W_]+")
_FILLER = re.compile(
    "a|about|an|and|any|are|as|at|be|by|can|could|did|do|does|for|from|has|have|how|i|in|into|is"
    "|it|its|me|my|of|on|or|our|please|s|should|so|some|that|the|their|them|there|these|this|to"
    "|us|was|we|were|what|which|will|with|would|you|your"
)
_stemmer = Stemmer.Stemmer("english")  # Not thread-safe: keyword search stays on the event loop.


def terms(text: str) -> list[str]:
    pairs = []
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
        # These scripts do not mark where a word ends, so each character and each pair is a term.
        for run in _UNSPACED_RUN.findall(text):
            pairs += [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
        text = _UNSPACED_RUN.sub(" ", text)
    words = []
    for word in _WORD.findall(text):
        words.append(word.casefold())
        # GitHub must match github, and listIssues must match issues.
        if not word[1:].islower() and len(parts := split_words(word)) > 1:
            words += map(str.casefold, parts)
    stems = _stemmer.stemWords([word for word in words if not _FILLER.fullmatch(word)])
    return [sys.intern(term) for term in (*stems, *pairs)]
