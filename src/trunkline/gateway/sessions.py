"""Legacy sessions. One holds no state but its stream of notices, and that it has been ended."""

from trunkline.calls import CallerContext
from trunkline.gateway.exchange import Exchange, HttpError
from trunkline.gateway.notices import Notices
from trunkline.gateway.streams import Stream

MOST_REMEMBERED = 10_000


class Sessions:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        # An id proves nothing, so no harm comes of another node still serving one that has ended.
        self._ended: dict[int, None] = {}

    def check(self, exchange: Exchange, context: CallerContext) -> None:
        if self._ended and _key(exchange, context) in self._ended:
            raise HttpError(404, "This session has ended. Send initialize to begin another.")

    async def listen(self, exchange: Exchange, context: CallerContext) -> None:
        if not (exchange.session and exchange.can_stream):
            raise only_post()
        self._notices.end_session(context.caller, exchange.session)  # no notice may go out twice
        await self._notices.serve(Stream(exchange, context.caller), context)

    def end(self, exchange: Exchange, context: CallerContext) -> None:
        if not exchange.session:
            raise only_post()
        self._ended[_key(exchange, context)] = None
        if len(self._ended) > MOST_REMEMBERED:
            del self._ended[next(iter(self._ended))]
        self._notices.end_session(context.caller, exchange.session)


def only_post() -> HttpError:
    return HttpError(405, "Send MCP messages here by POST.", [(b"allow", b"POST")])


def _key(exchange: Exchange, context: CallerContext) -> int:
    return hash((context.person.id, exchange.session))
