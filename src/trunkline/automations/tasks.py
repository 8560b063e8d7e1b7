"""Read and lock tasks. A task is a prompt that runs as its owner, on a schedule or an event."""

from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, select

from trunkline.automations.schedules import Schedule
from trunkline.automations.tables import task_rows
from trunkline.errors import NotFound
from trunkline.identity import Caller
from trunkline.policy import Surface
from trunkline.store import Tx, as_struct


class ToolUse(Struct, frozen=True):
    """A tool that a task's runs have called, and the owner's account that they called it with."""

    connector: str
    tool: str  # the server's own name
    # Both are kept: the id survives a rename, and the label survives a disconnect and reconnect.
    connection_id: str | None = None
    label: str | None = None

    def is_like(self, other: "ToolUse") -> bool:
        """Whether both are the same tool on the same account, by its id or by its label."""
        same_account = self.connection_id == other.connection_id or self.label == other.label
        return same_account and (self.connector, self.tool) == (other.connector, other.tool)


class Task(Struct, frozen=True, kw_only=True):
    id: str
    person_id: str
    name: str
    prompt: str
    schedule: Schedule | None
    on_event: str | None  # a connector's id
    to_chat: bool
    paused: bool
    next_run_at: float | None
    connectors_used: tuple[str, ...]  # named in its prompt, or read by its runs so far
    tools_used: tuple[ToolUse, ...]
    warned_at: float | None
    created_at: float

    @property
    def caller(self) -> Caller:
        return Caller(
            person_id=self.person_id,
            surface=Surface.TASK,
            client_id=f"task:{self.id}",
            client_name=f"Task: {self.name}",
        )


def of_person(tx: Tx, person_id: str) -> list[Task]:
    query = (
        select(task_rows)
        .filter_by(person_id=person_id)
        .order_by(task_rows.c.created_at, task_rows.c.id)
    )
    return [_task(tx, row) for row in tx.all(query)]


def sending_to_chat(tx: Tx, person_id: str) -> set[str]:
    """Return the ids of the person's tasks that send results to a chat and are not paused."""
    query = select(task_rows.c.id).filter_by(person_id=person_id, to_chat=True, paused=False)
    return set(tx.scalars(query))


def own(tx: Tx, person_id: str, task_id: str) -> Task:
    """Return the person's task. Anyone else's is reported as not found, even to an admin."""
    if row := tx.first(select(task_rows).filter_by(id=task_id, person_id=person_id)):
        return _task(tx, row)
    raise NotFound("There is no such task.")


def locked(tx: Tx, *conditions: ColumnElement[bool]) -> list[Task]:
    """Lock and return the matching tasks.

    Every change to a task or its runs holds this lock, which is what keeps runs from overlapping.
    """
    query = select(task_rows).where(*conditions).order_by(task_rows.c.id)
    return [_task(tx, row) for row in tx.all(query.with_for_update(key_share=True))]


def lock(tx: Tx, task_id: str) -> Task | None:
    return next(iter(locked(tx, task_rows.c.id == task_id)), None)


def update(tx: Tx, task: Task, /, **values: Any) -> None:
    tx.execute(task_rows.update().filter_by(id=task.id).values(values))


def _task(tx: Tx, row: Any) -> Task:
    return as_struct(row, Task, prompt=tx.vault.open(task_rows.c.prompt, row.id, row.prompt, str))
