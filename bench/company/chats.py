"""The member's chats. In the larger company, one is as long as a chat can be."""

from bench.company import texts
from bench.company.connectors import BIG
from bench.company.staff import MEMBER
from trunkline.assistant import conversations
from trunkline.assistant.events import Answered, Event, Request, Said, Step
from trunkline.calls import Answer
from trunkline.store import Tx

CHATS, PEOPLE_A_TURN = 200, 25
RESULT_CHARACTERS = (100_000, 2000, 20_000, 5000, 50_000)


def add(tx: Tx, size: int) -> dict[str, str]:
    chats = [conversations.create(tx, MEMBER, f"Question {n}") for n in range(CHATS)]
    results = [texts.json_text(characters) for characters in RESULT_CHARACTERS]
    turns = [_turn(n, results[n % len(results)]) for n in range(size // PEOPLE_A_TURN)]
    conversations.append(tx, chats[0], [event for turn in turns for event in turn])
    return {"chat_id": chats[0], "key": "call0", "last_turn": str(sum(map(len, turns[:-1])))}


def _turn(number: int, result: str) -> list[Event]:
    key = f"call{number}"
    step = Step(key=key, title="Tool 1", connector=BIG, connector_name="Service 0", seconds=0.3)
    return [
        Said(f"Which invoices of customer {number} are overdue, and who should chase them?"),
        Answered("", (Request(key, key, f"{BIG}__tool_1", {"query": f"customer:{number}"}),)),
        step,
        step.ended(Answer({"content": [{"type": "text", "text": result}]}, BIG, "Service 0")),
        Answered(texts.answer(number)),
    ]
