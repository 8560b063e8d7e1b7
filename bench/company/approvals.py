"""What waits for the member. In the larger company, their inbox is full."""

from bench.company import texts
from bench.company.connectors import BIG
from bench.company.staff import MEMBER
from trunkline.calls import Call, NeedsApproval
from trunkline.core import Core
from trunkline.identity import Caller
from trunkline.policy import Surface
from trunkline.protocol import Json

PEOPLE_AN_APPROVAL = 100
CALLER = Caller(person_id=MEMBER, surface=Surface.AGENT, client_id="b", client_name="Bench")


async def add(core: Core, size: int) -> dict[str, str]:
    large: dict[str, Json] = {
        "approval_id": {"rows": texts.records(size // 10)},
        "approval_of_a_document": {"query": "\n".join(map(texts.answer, range(size // 10)))},
    }
    for number in range(len(large), size // PEOPLE_AN_APPROVAL):
        await _ask(core, {"query": texts.answer(number)})
    return {name: await _ask(core, arguments) for name, arguments in large.items()}


async def _ask(core: Core, arguments: Json) -> str:
    waiting = await core.pipeline.call(CALLER, Call(f"{BIG}__tool_0", arguments))
    assert isinstance(waiting, NeedsApproval), waiting
    return waiting.id
