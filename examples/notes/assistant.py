"""The app's assistant: a pydantic-ai agent with one tool of its own, and the user's connectors."""

from typing import NamedTuple

from pydantic_ai import (
    Agent,
    AgentRunError,
    AgentRunResultEvent,
    ApprovalRequired,
    DeferredToolRequests,
    RunContext,
    capture_run_messages,
)
from pydantic_ai.messages import repair_messages
from pydantic_ai.models import Model

from examples.notes.connectors import ConnectorProblem, Connectors, TrunklineToolset
from examples.notes.users import Line, Note, User


class Turn(NamedTuple):
    user: User
    toolset: TrunklineToolset


async def save_note(ctx: RunContext[Turn], title: str, text: str) -> str:
    """Save a note for the user."""
    await ctx.deps.toolset.check_write(ctx)  # asks after private content, even in auto mode
    if not (ctx.deps.user.auto_mode or ctx.tool_call_approved):
        raise ApprovalRequired({"why": "Auto mode is off."})
    ctx.deps.user.notes.insert(0, Note(title, text))
    return "Saved."


class Assistant:
    def __init__(self, model: Model, connectors: Connectors) -> None:
        self._connectors = connectors
        self._agent = Agent(
            model,
            instructions="You help the user with their notes. Answer briefly, in plain text.",
            deps_type=Turn,
            tools=[save_note],
            output_type=[str, DeferredToolRequests],
        )

    async def say(self, user: User, text: str) -> None:
        async with user.chat.lock:
            if not user.chat.waiting:
                user.chat.lines.append(Line("user", text))
                await self._run(user, text)

    async def decide(self, user: User, call_id: str, approved: bool) -> None:
        chat = user.chat
        async with chat.lock:
            if call_id in {call.tool_call_id for call in chat.undecided()}:
                chat.decisions[call_id] = approved
                if not chat.undecided():
                    await self._run(user, None)

    async def _run(self, user: User, text: str | None) -> None:
        chat = user.chat
        with capture_run_messages() as messages:
            try:
                await self._turn(user, text)
            except (AgentRunError, ConnectorProblem) as problem:
                chat.lines.append(Line("problem", f"The assistant stopped. {problem}"))
                chat.history, chat.waiting = repair_messages(messages or chat.history), None
        chat.decisions = {}

    async def _turn(self, user: User, text: str | None) -> None:
        chat, toolset = user.chat, await self._connectors.toolset(user)
        decided = await self._connectors.report(user, chat.waiting) if chat.waiting else None
        async with self._agent.run_stream_events(
            text,
            message_history=chat.history,
            deferred_tool_results=decided,
            deps=Turn(user, toolset),
            toolsets=[toolset],
        ) as events:
            [result] = [e.result async for e in events if isinstance(e, AgentRunResultEvent)]
        chat.history, chat.waiting = result.all_messages(), None
        chat.to_connect = {key: need.connector_name for key, need in toolset.to_connect.items()}
        if isinstance(result.output, str):
            chat.lines.append(Line("assistant", result.output))
        else:
            chat.waiting = result.output
