"""Trunkline's own assistant: a model that answers a person by calling their tools.

The web chat uses `Assistant.chats`, whose turns can pause for the person. Tasks, chat apps and
notebooks use `Assistant.ask`, which never does. Both run the loop in `loop.py`.
"""

from collections.abc import Sequence
from contextlib import suppress

from trunkline.assistant import conversations, prompts, unattended
from trunkline.assistant.chats import Chats
from trunkline.assistant.events import Said, checked_message
from trunkline.assistant.loop import Recheck
from trunkline.assistant.model import Model
from trunkline.assistant.model_choice import ModelChoice
from trunkline.assistant.prompts import ModelFailed
from trunkline.assistant.unattended import Reply, ToolCall
from trunkline.calls import CallerContext, visible_tools
from trunkline.clock import DAY
from trunkline.core import Core
from trunkline.errors import Unavailable
from trunkline.identity import Caller


class Assistant:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.model = Model(core)
        self.chats = Chats(core, self.model)

    async def get_ready(self, context: CallerContext, choice: ModelChoice) -> None:
        """Load the model's client and the person's tools while they write their message."""
        self.model.warm(choice)
        with suppress(Unavailable):
            prompts.select_tools(await visible_tools.tool_list(context), (), choice.api)

    async def ask(
        self,
        caller: Caller,
        prompt: str,
        *,
        external: Sequence[tuple[str, str]] = (),
        remember: bool = False,
        time_zone: str = "UTC",
        recheck: Recheck | None = None,
    ) -> Reply:
        """Answer a prompt without pausing. Whatever needs the person is listed in `Reply.needs`.

        `external` holds (source name, text) pairs, which are fenced and taint the conversation.
        With `remember`, the last exchanges under `caller.conversation` are kept and given again.
        `time_zone` counts only for a person who has none.
        `recheck` runs before each call and each request to the model, and ends the work by raising.
        Raises `ModelFailed` if there is no model or it does not answer.
        """
        said = Said(checked_message(prompt), external=tuple(external), time_zone=time_zone)
        return await unattended.ask(self._core, self.model, caller, said, remember, recheck)

    async def forget(self, caller: Caller) -> None:
        """Drop the conversation that `ask` remembers for this caller, and its taint."""
        await self._core.db.write(unattended.forget, caller)

    async def forget_the_old(self) -> None:
        """Delete the conversations that are older than `conversation_days`, if that is set."""
        if days := (await self._core.settings()).conversation_days:
            while await self._core.db.write(conversations.delete_some_older_than, days * DAY):
                pass


__all__ = ["Assistant", "ModelFailed", "Reply", "ToolCall"]
