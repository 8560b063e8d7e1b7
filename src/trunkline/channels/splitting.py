"""Cuts a long answer into messages, at the most natural break that fits."""

LONGEST = 4096  # in UTF-16 units, as Telegram counts; never more characters than WhatsApp allows


def split(text: str) -> list[str]:
    parts, start = [], 0
    while start < len(text):
        # A character that the limit cuts in two is left for the next part.
        fitting = text[start : start + LONGEST].encode("utf-16-le")[: 2 * LONGEST]
        part = fitting.decode("utf-16-le", errors="ignore")
        if start + len(part) < len(text):
            part = _to_last_break(part)
        start += len(part)
        if part.strip():
            parts.append(part.strip("\n").rstrip())
    return parts


def _to_last_break(part: str) -> str:
    for separator in ("\n\n", "\n", " "):
        if (at := part.rfind(separator, len(part) // 2)) >= 0:
            return part[: at + len(separator)]
    return part
