"""The chat on llama.cpp's `llama-server`, with a small context and roles that must alternate."""

import asyncio
import signal
from contextlib import aclosing

import httpx2
import pytest

from interop.programs import INSTALLED, listening, run, running, script
from tests.assistant.conftest import Chat
from tests.support.desk import Desk
from tests.support.ports import free_port
from trunkline.assistant import conversations, model_choice, turns
from trunkline.assistant.events import Answered, Notice

CONTEXT = 4096  # tokens, of which this model takes one for each byte


class LlamaServer:
    def __init__(self, process, http):
        self.process, self.http = process, http

    async def ask(self, *texts):
        """Sends these as user messages, one after the other, with no Trunkline in between."""
        messages = [{"role": "user", "content": text} for text in texts]
        return await self.http.post("/v1/chat/completions", json={"messages": messages})


@pytest.fixture(scope="module")
async def llama(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("llama"), free_port()
    await run(home, INSTALLED / "gguf/bin/python", script("tiny_model"), "tiny.gguf")
    options = ["--model", "tiny.gguf", "--port", port, "--ctx-size", CONTEXT, "--threads", 1]
    async with (
        running(home, INSTALLED / "llama/bin/llama-server", *options) as process,
        httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60) as http,
    ):
        await listening(port)
        while (await http.get("/health")).status_code == 503:
            await asyncio.sleep(0.1)
        yield LlamaServer(process, http)


@pytest.fixture
async def desk(trunkline):
    async with Desk({"key": "ben"}).serving() as desk:
        auth = {"kind": "shared", "bearer": "key"}
        await trunkline.connector("desk", desk.url, on=["write"], auth=auth)
        yield desk


@pytest.fixture
async def chat(trunkline, llama, desk):
    choice = model_choice.checked("compatible", "tiny", str(llama.http.base_url))
    await trunkline.db.write(model_choice.save, choice)
    return Chat(trunkline.node, trunkline.member)


async def answer_to(chat, text):
    await chat.say(text)
    last = (await chat.turn())[-1]
    assert isinstance(last, Answered), last
    return last.text


async def test_it_answers_as_it_does_directly_and_calls_tools(chat, llama, desk):
    [direct] = (await llama.ask("Hello")).json()["choices"]
    assert await answer_to(chat, "Hello") == direct["message"]["content"] == "Hello."
    assert await answer_to(chat, "Who am I?") == "Done."
    assert desk.called("whoami") == [{}]


async def test_a_chat_goes_on_after_a_message_that_cannot_fit(chat, llama):
    too_long = "x" * 2 * CONTEXT
    assert (await llama.ask(too_long)).json()["error"]["type"] == "exceed_context_size_error"
    await chat.say(too_long)
    assert "more than the model can take" in await chat.ending()
    assert await answer_to(chat, "Hello") == "Hello."


async def test_a_history_that_outgrows_the_context_is_shortened(chat):
    for _ in range(4):
        assert await answer_to(chat, "x" * (CONTEXT // 3)) == "Hello."
    log = await chat.core.db.read(conversations.log, chat.id)
    assert [event.kind for event in log if isinstance(event, Notice)] == ["info"]


async def test_a_result_that_cannot_fit_is_cut(chat, desk):
    desk.tokens["key"] = "x" * 10 * CONTEXT
    assert await answer_to(chat, "Who am I?") == "Done."
    assert await answer_to(chat, "Hello") == "Hello."


async def test_a_chat_goes_on_after_an_answer_that_fills_the_context(chat):
    await chat.say("x" * (CONTEXT // 4) + "Go on for ever.")
    answer, notice = (await chat.turn())[-2:]
    assert (answer.cut_short, notice.kind) == (True, "limit")
    assert await answer_to(chat, "Hello") == "Hello."


async def test_a_chat_goes_on_after_stop_before_any_answer(chat, llama):
    assert "must alternate" in (await llama.ask("One", "Two")).json()["error"]["message"]
    llama.process.send_signal(signal.SIGSTOP)  # as if it were still reading a long prompt
    try:
        await chat.start("One")
        await chat.do("stop")
    finally:
        llama.process.send_signal(signal.SIGCONT)
    assert (await chat.turn())[1:] == [turns.STOPPED]
    assert await answer_to(chat, "Two") == "Hello."


async def test_a_chat_goes_on_after_stop_in_mid_answer(chat):
    await chat.start("Go on for ever.")
    async with aclosing(chat.chats.follow(chat.id, chat.person.id)) as updates:
        await anext(update async for update in updates if update.draft)
    await chat.do("stop")
    kept, notice = (await chat.turn())[1:]
    assert (kept.text[:7], notice) == ("And-on.", turns.STOPPED)
    assert await answer_to(chat, "Hello") == "Hello."


async def test_a_chat_goes_on_after_stop_at_an_approval(chat, desk):
    await chat.say("Write a note.")
    assert len(await chat.inbox()) == 1
    await chat.do("stop")
    assert await answer_to(chat, "Hello") == "Hello."
    assert desk.called("write") == []
