"""The real provider clients, against a scripted server that holds them to each API's rules."""

import asyncio
import json
import subprocess
import sys

import pytest

from tests.support.desk import READS, tool
from tests.support.model_apis import DIALECTS
from tests.support.ports import free_port
from tests.support.scripted_model import HANG_UP, KEY, Ending, Refusal, call
from trunkline.assistant import ModelFailed, model_choice
from trunkline.assistant.model import short_prompt
from trunkline.assistant.model_choice import PROVIDERS, ModelChoice
from trunkline.errors import Problem
from trunkline.policy import Surface


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture(params=list(DIALECTS))
def model_api(request):
    return request.param


@pytest.fixture
async def ask(assistant, world):
    caller = world.caller(await world.person(), Surface.TASK, conversation="c")
    return lambda prompt: assistant.ask(caller, prompt, remember=True)


async def test_calls_and_their_signatures_survive_the_stored_history(ask, model, desk, model_api):
    model.will(["Let me ", "look.", call("desk__echo", text="é"), call("desk__whoami")], ["O", "K"])
    assert (await ask("Look")).text == "OK"
    assert (await ask("Again")).text == "Done."
    last = model.requests[-1]
    assert last.texts("call") == ["desk__echo", "desk__whoami"]
    assert "\né\n" in last.texts("result")[0]
    assert "work assistant" in last.instructions
    assert model.rejected == []
    if model_api == "openai":
        assert last.body["store"] is False


async def test_odd_tools_fail_no_request_and_get_their_own_names_back(
    ask, model, world, start_desk
):
    desk = await start_desk()
    odd = {"type": "object", "properties": {"$filter by": {"type": ["string", "null"]}}}
    choice = {"type": "object", "oneOf": [{"properties": {"ids": {"type": "array"}}}]}
    desk.tools = [tool("odd", READS, odd), tool("choice", READS, choice)]
    await world.connector("desk", desk.url)
    model.will(lambda asked: call("desk__odd", **dict.fromkeys(named(asked, "desk__odd"), "x")))
    await ask("Go")
    assert list(model.requests[0].tools) == ["desk__odd", "desk__choice"]
    assert desk.called("odd") == [{"$filter by": "x"}]


def named(asked, name):
    return asked.tools[name]["properties"]


async def test_tools_past_the_limit_of_the_api_are_searched_for(
    ask, model, world, start_desk, model_api
):
    desk, most = await start_desk(), PROVIDERS[model_api].most_tools
    desk.tools = [tool(f"t{n}", READS) for n in range(most + 1)]
    await world.connector("desk", desk.url)
    model.will(call("call_tool", name=f"desk__t{most}"))
    await ask("@desk go")
    offered = list(model.requests[0].tools)
    assert len(offered) <= most
    assert (offered[0], offered[-2:]) == ("desk__t0", ["search_tools", "call_tool"])
    assert desk.called(f"t{most}") == [{}]


async def test_the_test_button_names_each_cause(assistant, model, model_api):
    good = model.choice(model_api)
    await assistant.model.test(good)
    refusals = {
        "no model called scripted": Refusal(404),
        "refused the request": Refusal(400, f"No tools for {KEY}"),
    }
    for cause, model.otherwise in refusals.items():
        with pytest.raises(ModelFailed, match=cause) as failed:
            await assistant.model.test(good)
    assert failed.value.detail == "No tools for …"
    with pytest.raises(ModelFailed, match="API key"):
        await assistant.model.test(ModelChoice(model_api, "scripted", good.address, "wrong"))
    with pytest.raises(ModelFailed, match=r"could not be reached.*127\.0\.0\.1"):
        nobody = f"http://127.0.0.1:{free_port()}"
        await assistant.model.test(ModelChoice(model_api, "scripted", nobody, KEY))


async def test_an_answer_that_breaks_off_is_not_taken_for_a_whole_one(ask, model):
    model.otherwise = ["Half an", HANG_UP]
    with pytest.raises(ModelFailed):
        await ask("Hello")


@pytest.mark.parametrize(("reason", "cause"), [("error", "Try again"), ("filter", "withheld")])
async def test_an_answer_that_the_provider_gives_up_is_a_failure(ask, model, reason, cause):
    model.otherwise = ["I have filed it, and", Ending(reason)]
    with pytest.raises(ModelFailed, match=cause):
        await ask("Hello")


@pytest.mark.parametrize("model_api", ["compatible"])
async def test_a_servers_own_word_for_a_whole_answer_is_understood(ask, model):
    model.will(["Hi.", Ending("eos")], ["Hi.", Ending("eos_token")], ["Half", Ending("abort")])
    assert [(await ask("Hello")).text for _ in range(2)] == ["Hi.", "Hi."]
    with pytest.raises(ModelFailed, match="broke off"):
        await ask("Hello")


async def test_a_stream_that_stops_without_its_ending_makes_no_call(ask, model, desk):
    model.will([call("desk__whoami"), Ending(None)])
    with pytest.raises(ModelFailed, match="broke off"):
        await ask("Hello")
    assert desk.calls == []


async def test_no_call_is_made_from_an_answer_that_ran_out_of_room(ask, model, desk):
    cut_off = [call("desk__whoami"), Ending("length")]
    model.will(["Let me", *cut_off], cut_off)
    reply = await ask("Go")
    assert reply.text == f"Let me\n\n{reply.stopped_because}"
    assert "longest" in reply.stopped_because
    with pytest.raises(ModelFailed, match="Ask for less"):
        await ask("Go on")
    assert (desk.calls, model.rejected) == ([], [])


@pytest.mark.parametrize("model_api", ["compatible", "gemini"])
async def test_a_rate_limit_says_how_long_to_wait(ask, model):
    model.otherwise = Refusal(429, retry_after_ms=590_000)
    with pytest.raises(ModelFailed, match="in 10 minutes"):
        await ask("Hello")


async def test_an_image_reaches_the_model_unless_it_takes_none(ask, model, world, everything_url):
    def has_image(asked):
        return "iVBORw0KGgo" in json.dumps(asked.body)

    await world.connector("all", everything_url)
    draw = call("all__get-tiny-image")
    model.will(draw, "A logo.", draw, Refusal(400, "Images are not supported."), "I cannot see it.")
    assert (await ask("Look")).text == "A logo."
    assert (await ask("Again")).text == "I cannot see it."
    assert list(map(has_image, model.requests)) == [False, True, False, True, False]
    assert "attached" in model.requests[1].texts("result")[-1]
    assert "not shown" in model.requests[-1].last_result


async def test_a_name_that_the_model_invents_does_not_spoil_the_conversation(ask, model):
    model.will(call("multi_tool_use.parallel"))
    assert (await ask("Go")).text == "Done."
    assert "no such tool" in model.requests[-1].last_result


async def test_a_conversation_goes_on_with_another_provider(ask, core, model, desk):
    model.will(call("desk__echo", text="first"))
    await ask("Look")
    await core.db.write(model_choice.save, model.choice("openai"))
    assert (await ask("And now?")).text == "Done."
    assert "\nfirst\n" in model.requests[-1].texts("result")[0]


@pytest.mark.parametrize("model_api", ["anthropic"])
async def test_anthropic_is_asked_to_cache_the_tools_and_the_conversation(ask, model, desk):
    await ask("Hello")
    body = model.requests[0].body
    assert "cache_control" in body["tools"][-1]
    assert "cache_control" in body["messages"][-1]["content"][-1]


async def test_nothing_is_taken_from_the_environment(ask, model, monkeypatch):
    names = "OPENAI_API_KEY OPENAI_ORG_ID ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN GOOGLE_API_KEY"
    for name in names.split():
        monkeypatch.setenv(name, "ambient")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Extra: ambient")
    for name in ("HTTP_PROXY", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    await ask("Hello")
    assert "ambient" not in json.dumps(list(model.requests[0].headers.items()))


@pytest.mark.parametrize(
    ("api", "typed", "kept"),
    [
        ("compatible", " http://localhost:11434 ", "http://localhost:11434/v1"),
        ("Compatible", "https://x.example/api/v1/chat/completions/", "https://x.example/api/v1"),
        ("anthropic", "https://x.example/v1/messages", "https://x.example"),
        ("openai", "", "https://api.openai.com/v1"),
    ],
)
def test_an_address_is_read_as_people_paste_it(api, typed, kept):
    assert model_choice.checked(api, "m", typed, "k").address == kept


def test_a_saved_key_stays_with_its_address():
    saved = model_choice.checked("openai", "a", key=" Bearer secret ")
    assert model_choice.checked("openai", "b", saved=saved).key == "secret"
    assert model_choice.checked("compatible", "b", "https://x.example", saved=saved).key == ""
    with pytest.raises(
        Problem, match="another address", check=lambda problem: problem.field == "key"
    ):
        model_choice.checked("openai", "b", "https://x.example", saved=saved)
    assert "secret" not in repr(saved)


def test_no_model_library_is_loaded_at_start_up_and_then_only_the_chosen_providers():
    code = """
import sys, trunkline.server.node
assert "pydantic_ai" not in sys.modules
from trunkline.assistant import model, model_choice
from trunkline.assistant.providers import rehearse
choice = model_choice.checked("compatible", "m", "http://127.0.0.1")
rehearse(choice, model.short_prompt(choice))
print(*sys.modules.keys() & {"openai", "anthropic", "google.genai", "tiktoken", "mcp", "numpy"})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["openai"]


async def test_the_rehearsal_goes_to_its_end_and_sends_nothing(model, model_api):
    from trunkline.assistant.providers import rehearse

    choice = model.choice(model_api)
    assert await asyncio.to_thread(rehearse, choice, short_prompt(choice)) == "OK"
    assert model.requests == []
