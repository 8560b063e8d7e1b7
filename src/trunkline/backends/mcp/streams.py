"""Reading a server's event streams."""

from collections.abc import AsyncIterator
from math import inf

from trunkline.backends.mcp.errors import TooLarge
from trunkline.backends.mcp.replies import messages_in
from trunkline.egress import MAX_ANSWER_BYTES, Response
from trunkline.protocol import Json, SseEvent, SseParser


def is_event_stream(response: Response) -> bool:
    return response.headers.get("Content-Type", "").lower().startswith("text/event-stream")


async def lasting_events(response: Response) -> AsyncIterator[SseEvent]:
    """The events of a stream that outlives calls, where the size limit is for each event."""
    parser = SseParser()
    while chunk := await response.read_chunk(inf):
        events = parser.feed(chunk)
        if max(parser.pending, 0, *(len(event.data) for event in events)) > MAX_ANSWER_BYTES:
            raise TooLarge(
                f"The server's answer is over {MAX_ANSWER_BYTES >> 20} MB. Ask for less."
            )
        for event in events:
            yield event


def messages_of(event: SseEvent) -> list[Json]:
    """Servers also send plain words as events, to greet a client or to keep a stream alive."""
    data = event.data
    if event.type != b"message" or not data.lstrip().startswith((b"{", b"[")):
        return []
    # The HTML standard has a stream's stray bytes replaced, and not refused.
    return messages_in(data if data.isascii() else data.decode(errors="replace").encode())
