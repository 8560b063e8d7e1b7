"""Placeholders in another product's file. They are asked for, never read from our environment."""

import re
from collections.abc import Mapping
from typing import NamedTuple

# ${NAME}, ${env:NAME}, ${input:id} and ${NAME:-default}; and LiteLLM's os.environ/NAME.
PLACEHOLDER = re.compile(
    r"\$\{(?:env:|input:)?(?P<name>[^${}]{1,200}?)(?::-(?P<default>[^${}]*))?\}"
    r"|^os\.environ/(?P<variable>\w{1,200})$"
)


class Blank(NamedTuple):
    name: str
    prompt: str = ""
    has_default: bool = False


class Filler:
    """Fills the placeholders of one server, and remembers which it met and which it could not."""

    def __init__(self, answers: Mapping[str, str], prompts: Mapping[str, str]) -> None:
        self.met: dict[str, Blank] = {}
        self.missing: dict[str, None] = {}
        self._answers = answers
        self._prompts = prompts

    def fill(self, text: str) -> str | None:
        """None if some value is missing."""
        complete = True

        def value(found: re.Match[str]) -> str:
            nonlocal complete
            name, default = (found["name"] or found["variable"]).strip(), found["default"]
            self.met[name] = Blank(name, self._prompts.get(name, ""), default is not None)
            answer: str | None = self._answers.get(name, "").strip() or default
            if answer is None:
                self.missing[name], complete = None, False
            return answer or ""

        filled = PLACEHOLDER.sub(value, text.strip())
        return filled if complete else None
