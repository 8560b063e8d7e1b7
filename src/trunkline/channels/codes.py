"""One-time codes, made in a signed-in browser and sent from the chat that is to be linked."""

import re
import secrets

from trunkline.identity.chat_tables import chat_codes
from trunkline.store import Tx

MINUTES = 10
LENGTH = 10
ALPHABET = "BCDFGHJKMNPQRSTVWXZ23456789"  # no vowels, so that no word is taken for a code
_INTRODUCED = re.compile(r"\s*(/start|/?link)\b", re.IGNORECASE)
_CODE = re.compile(f"[{ALPHABET}]{{{LENGTH}}}")


def create(tx: Tx, channel: str, person_id: str) -> str:
    """Replaces the person's earlier code for this channel."""
    code = "".join(secrets.choice(ALPHABET) for _ in range(LENGTH))
    tx.upsert(
        chat_codes,
        person_id=person_id,
        channel=channel,
        fingerprint=tx.vault.fingerprint([channel, code]),
        expires_at=tx.now + MINUTES * 60,
    )
    return f"{code[:5]}-{code[5:]}"


def found_in(text: str, *, introduced: bool = False) -> str | None:
    """The code that a message consists of, however it is spaced. It may follow /start or link."""
    opening = _INTRODUCED.match(text)
    code = re.sub(r"[\W_]", "", text[opening.end() if opening else 0 :]).upper()
    return code if _CODE.fullmatch(code) and (opening or not introduced) else None


def redeem(tx: Tx, channel: str, code: str) -> str | None:
    """Uses the code up, and returns whose it was."""
    used = chat_codes.delete().filter_by(fingerprint=tx.vault.fingerprint([channel, code]))
    person_id: str | None = tx.scalar(
        used.where(chat_codes.c.expires_at > tx.now).returning(chat_codes.c.person_id)
    )
    return person_id


def delete_expired(tx: Tx) -> None:
    tx.execute(chat_codes.delete().where(chat_codes.c.expires_at <= tx.now))
