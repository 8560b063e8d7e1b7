"""The tools that Trunkline answers itself: search, connect and activate."""

from msgspec.structs import replace

from trunkline.assistant import cards
from trunkline.assistant.events import Request, Step
from trunkline.assistant.toolkit import ACTIVATE
from trunkline.calls import Answer, Call, CallerContext, NeedsConnection, Outcome
from trunkline.calls.builtins import CONNECT, SEARCH
from trunkline.core import Core
from trunkline.protocol import Json

NAMES = (SEARCH, CONNECT, ACTIVATE)


async def answer(core: Core, context: CallerContext, request: Request, arguments: Json) -> Step:
    call = Call(SEARCH if request.name == SEARCH else CONNECT, arguments)
    outcome = await core.pipeline.run(context, call)
    if request.name == SEARCH:
        return Step(key=request.key, title="Search tools", outcome=_text_only(outcome))
    title = "Connect" if request.name == CONNECT else "Activate"
    wanted = str(arguments.get("connector")).strip().lower()
    if (connector := context.connector(wanted)) is None:
        return Step(key=request.key, title=title, outcome=outcome)
    label = outcome.account if isinstance(outcome, NeedsConnection) else None
    return Step(
        key=request.key,
        title=title,
        connector=connector.id,
        connector_name=connector.name,
        icon_path=connector.icon_path,
        account=cards.account_name(context, connector, label),
        outcome=outcome,
        activates=connector.id if request.name == ACTIVATE else None,
    )


def _text_only(outcome: Outcome) -> Outcome:
    """The step is stored, and its text already says all that was found."""
    if isinstance(outcome, Answer):
        return replace(outcome, result={"content": outcome.result["content"]})
    return outcome
