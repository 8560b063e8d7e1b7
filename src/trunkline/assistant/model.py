"""The chosen model. Its libraries take seconds to import, so a thread does that on first use."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from trunkline.assistant import markdown, model_choice
from trunkline.assistant.events import Answered, Image, Request
from trunkline.assistant.model_choice import ModelChoice
from trunkline.assistant.schemas import Adapted, adapt
from trunkline.core import Core
from trunkline.egress import Egress, Reach
from trunkline.errors import Unavailable

if TYPE_CHECKING:
    from trunkline.assistant.providers import Client

TEST_SECONDS = 60
ASK_AN_ADMIN = " An admin can check that under Model."


class ModelFailed(Unavailable):
    """`detail` is the provider's own text: for an admin's test, and never for a log."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class Rejected(ModelFailed):
    """Turned away before a word was written, perhaps for something that can be left out."""


class TooLong(Rejected):
    pass


class ToolSpec(NamedTuple):
    description: str
    adapted: Adapted


class Result(NamedTuple):
    request: Request
    text: str
    images: tuple[Image, ...] = ()


Message = str | Answered | Result


class Prompt(NamedTuple):
    instructions: str
    messages: Sequence[Message]
    tools: dict[str, ToolSpec]


class Model:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._loading: tuple[ModelChoice, asyncio.Task[Client]] | None = None

    async def choice(self) -> ModelChoice | None:
        return await model_choice.section.cached(self._core.cache)

    async def required(self) -> ModelChoice:
        if choice := await self.choice():
            return choice
        raise ModelFailed("No model has been set up yet. An admin can add one under Model.")

    def warm(self, choice: ModelChoice) -> "asyncio.Task[Client]":
        """Starts loading this model's client, if that has not been done."""
        if self._loading is None or self._loading[0] != choice:
            loading = asyncio.create_task(asyncio.to_thread(_load, choice, self._core.egress))
            self._loading = choice, loading
        return self._loading[1]

    async def respond(
        self, choice: ModelChoice, prompt: Prompt, on_text: Callable[[str], None]
    ) -> Answered:
        """`on_text` is given each new piece of the answer."""
        client = await asyncio.shield(self.warm(choice))
        return await client.respond(prompt, on_text)

    async def test(self, choice: ModelChoice) -> None:
        await self._core.settings()
        client = await asyncio.to_thread(_load, choice, self._core.egress)
        try:
            async with asyncio.timeout(TEST_SECONDS):
                await client.respond(short_prompt(choice), lambda _: None)
        except TimeoutError:
            raise ModelFailed(f"The model did not answer within {TEST_SECONDS} seconds.") from None


def short_prompt(choice: ModelChoice) -> Prompt:
    """It offers a tool, since a model that takes none is of no use."""
    schema = adapt({"type": "object", "properties": {"text": {"type": "string"}}}, choice.api)
    assert schema
    return Prompt("Be brief.", ["Say OK."], {"echo": ToolSpec("Repeats a text.", schema)})


def _load(choice: ModelChoice, egress: Egress) -> "Client":
    from trunkline.assistant.providers import Client, rehearse

    markdown.to_html("")  # so that the first answer does not wait for its libraries either
    with suppress(ModelFailed):  # the real request says what is wrong
        rehearse(choice, short_prompt(choice))
    return Client(choice, egress.httpx_client(Reach.ANY))
