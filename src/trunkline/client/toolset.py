"""Give a pydantic-ai agent a person's tools, with Trunkline's approvals as deferred calls."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolDefinition,
    ToolsetTool,
    UserPromptPart,
)
from pydantic_core import SchemaValidator, core_schema

from trunkline.client.app import AsyncAppClient
from trunkline.client.person import AsyncPersonClient
from trunkline.client.records import Json, NeedsConnection, Refused, Waiting
from trunkline.client.transport import TrunklineError

APPROVAL = "trunkline_approval"  # in a deferred call's metadata: the id of its approval request
WHY = "why"

_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())  # Trunkline checks the tool's own schema


class TrunklineToolset(AbstractToolset[Any]):
    """A person's tools. It holds only their token, so it cannot approve a call."""

    def __init__(self, person: AsyncPersonClient) -> None:
        self.person = person
        self.to_connect: dict[str, NeedsConnection] = {}  # by connector, for the host to offer

    @property
    def id(self) -> str:
        return "trunkline"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        said = _said_by_person(ctx)
        # Send every message, newest first: connectors that were mentioned earlier stay visible,
        # after the more recently mentioned ones.
        message = "\n".join(reversed(said))
        offered = await self.person.tools("openai", message=message, first_message=said[0])
        return {tool["function"]["name"]: self._tool(tool["function"]) for tool in offered}

    async def call_tool(
        self, name: str, tool_args: Json, ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str:
        approval = (ctx.tool_call_metadata or {}).get(APPROVAL)
        call = partial(self.person.call, name, tool_args, approval=approval, format="openai")
        outcome = await call()
        if not approval and isinstance(outcome, Refused) and outcome.reason == "denied":
            # The denial is of an earlier, identical call, which the model already knows about.
            # Trunkline reports a denial only once, so calling again asks for a new approval.
            outcome = await call()
        if isinstance(outcome, Waiting):
            raise ApprovalRequired({APPROVAL: outcome.id})
        if isinstance(outcome, NeedsConnection):
            self.to_connect[outcome.connector] = outcome
        return outcome.text

    async def check_write(self, ctx: RunContext[Any]) -> None:
        """Defer a write for approval if the conversation holds private content.

        Call this first in each tool that writes in your own product. The deferred call's metadata
        has the text for the card under `why`.
        """
        if not ctx.tool_call_approved and (check := await self.person.write_check()).must_ask:
            raise ApprovalRequired({WHY: check.text})

    def _tool(self, function: Json) -> ToolsetTool[Any]:
        definition = ToolDefinition(
            name=function["name"],
            description=function["description"],
            parameters_json_schema=function["parameters"],
            strict=False,  # strict mode would make optional arguments required
        )
        return ToolsetTool(
            toolset=self, tool_def=definition, max_retries=2, args_validator=_ANY_OBJECT
        )


async def report_decisions(
    app: AsyncAppClient,
    person: str,
    requests: DeferredToolRequests,
    decisions: Mapping[str, bool | Mapping[str, Json]],
) -> DeferredToolResults:
    """Tell Trunkline what `person` decided, and return the results with which the run goes on.

    A decision, by tool call id, is True, False, or the responses to a server's questions.
    """
    goes_on = {key: said is True or isinstance(said, Mapping) for key, said in decisions.items()}
    results = requests.build_results(approvals=goes_on, metadata=requests.metadata)
    for call_id, decision in decisions.items():
        if approval := requests.metadata.get(call_id, {}).get(APPROVAL):
            await _report(app, person, approval, decision)
    return results


async def _report(
    app: AsyncAppClient, person: str, approval: str, decision: bool | Mapping[str, Json]
) -> None:
    try:
        if isinstance(decision, Mapping):
            await app.answer(person, approval, decision)
        else:
            await (app.approve if decision is True else app.deny)(person, approval)
    except TrunklineError as error:
        # Ignore the error if the request is no longer pending, as when it has expired. The resumed
        # call tells the model what happened.
        if error.code != "invalid" or (await app.card(person, approval)).state == "pending":
            raise


def _said_by_person(ctx: RunContext[Any]) -> list[str]:
    """Return the person's messages, oldest first."""
    parts = (part for message in ctx.messages for part in message.parts)
    prompts = [*(part.content for part in parts if isinstance(part, UserPromptPart)), ctx.prompt]
    pieces = ([p] if isinstance(p, str) else p or () for p in prompts)
    return ["\n".join(piece for piece in each if isinstance(piece, str)) for each in pieces]
