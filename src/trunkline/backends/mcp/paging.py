"""A list that a server sends in pages, joined within the limits on its length and size."""

from collections.abc import Awaitable, Callable

from trunkline.backends.mcp.errors import Nonsense, ServerRefused, TooLarge
from trunkline.egress import MAX_ANSWER_BYTES
from trunkline.protocol import Json, encode_json


async def joined_pages(ask: Callable[[Json], Awaitable[Json]], key: str, limit: int) -> list[Json]:
    """An empty cursor is valid, and so it is followed.

    Some servers mean "no more" by it. They show that by refusing it, or by starting over.
    """
    items: list[Json] = []
    seen: set[int] = set()
    cursor = None
    size = 0
    while True:
        try:
            page = await ask({} if cursor is None else {"cursor": cursor})
        except ServerRefused:
            if cursor == "":
                return items
            raise
        found = _items_of(page, key)
        content = encode_json([found, page.get("nextCursor")])
        again = hash(content) in seen
        if cursor == "" and (again or (found and found[0] in items)):
            return items
        if again:
            raise Nonsense(f"sent a list of {key} whose pages never end")
        seen.add(hash(content))
        items += found
        size += len(content)
        if len(items) > limit or len(seen) > limit + 1 or size > MAX_ANSWER_BYTES:
            raise TooLarge(
                f"The server lists more than {limit:,} {key}, or more than "
                f"{MAX_ANSWER_BYTES >> 20} MB of them. Use an address that offers fewer."
            )
        if (cursor := page.get("nextCursor")) is None:
            return items


def _items_of(page: Json, key: str) -> list[Json]:
    found = page.get(key)
    if found is None and key in page:
        return []  # How Go writes an empty list.
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise Nonsense(f"sent no list of {key}")
    return found
