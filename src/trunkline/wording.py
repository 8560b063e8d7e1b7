"""Format a count with its noun, for messages."""


def counted(number: float, one: str, many: str | None = None) -> str:
    """Return "2 people" for `(2, "person", "people")`. A regular plural needs no `many`."""
    digits = f"{number:,.2f}".rstrip("0").rstrip(".")
    return f"{digits} {one if digits == '1' else many or one + 's'}"
