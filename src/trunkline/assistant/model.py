"""Load the chosen model's client in a thread on first use, since the import takes seconds."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from trunkline.assistant import markdown, model_choice
from trunkline.assistant.entra import EntraToken
from trunkline.assistant.events import Answered
from trunkline.assistant.model_choice import ModelChoice
from trunkline.assistant.prompts import ModelFailed, Prompt, ToolSpec
from trunkline.assistant.schemas import adapt
from trunkline.core import Core
from trunkline.egress import Reach

if TYPE_CHECKING:
    from trunkline.assistant.providers import Client

TEST_SECONDS = 60


class Model:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._loading: tuple[ModelChoice, asyncio.Task[Client]] | None = None

    async def choice(self) -> ModelChoice | None:
        return await model_choice.section.cached(self._core.cache)

    async def required(self) -> ModelChoice:
        if choice := await self.choice():
            return choice
        raise ModelFailed(
            "No model has been set up yet. An admin can add one under Admin › Assistant."
        )

    def warm(self, choice: ModelChoice) -> "asyncio.Task[Client]":
        """Start loading this model's client, unless that has been done."""
        if self._loading is None or self._loading[0] != choice:
            loading = asyncio.create_task(asyncio.to_thread(_load, choice, self._core))
            self._loading = choice, loading
        return self._loading[1]

    async def respond(
        self, choice: ModelChoice, prompt: Prompt, on_text: Callable[[str], None]
    ) -> Answered:
        """Send one prompt, passing each new piece of the answer's text to `on_text`."""
        client = await asyncio.shield(self.warm(choice))
        return await client.respond(prompt, on_text)

    async def test(self, choice: ModelChoice) -> None:
        """Send a short prompt to a model that need not be saved. Raises `ModelFailed`."""
        await self._core.settings()
        client = await asyncio.to_thread(_load, choice, self._core)
        try:
            async with asyncio.timeout(TEST_SECONDS):
                await client.respond(short_prompt(choice), lambda _: None)
        except TimeoutError:
            raise ModelFailed(f"The model did not answer within {TEST_SECONDS} seconds.") from None


def short_prompt(choice: ModelChoice) -> Prompt:
    """Return a minimal prompt. It includes a tool, since the model must accept tools."""
    schema = adapt({"type": "object", "properties": {"text": {"type": "string"}}}, choice.api)
    assert schema
    return Prompt("Be brief.", ["Say OK."], {"echo": ToolSpec("Repeats a text.", schema)})


def _load(choice: ModelChoice, core: Core) -> "Client":
    from trunkline.assistant.providers import Client, rehearse

    markdown.to_html("")  # preload the Markdown libraries, so the first answer is not delayed
    with suppress(ModelFailed):  # a real request will report the same failure
        rehearse(choice, short_prompt(choice))
    token = EntraToken(choice, core.egress, core.clock) if choice.client_id else None
    return Client(choice, core.egress.httpx_client(Reach.ANY), token)
