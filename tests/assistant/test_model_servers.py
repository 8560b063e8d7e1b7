"""What real model servers do: their overflow errors, templates, deployment names and clouds."""

import pytest

from tests.support.scripted_model import KEY, Reasoning, Refusal, call
from trunkline.assistant import model_choice
from trunkline.errors import Problem

GEMINI = "The input token count (1200293) exceeds the maximum number of tokens allowed (1048576)."


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
def use(core, model):
    return lambda api, name: core.db.write(model_choice.save, model.choice(api, name))


@pytest.mark.parametrize(
    ("model_api", "words"),
    [
        ("compatible", "request (9000 tokens) exceeds the available context size (4096 tokens)"),
        ("compatible", "litellm.ContextWindowExceededError: litellm.BadRequestError: too much"),
        ("compatible", "Input is too long for requested model."),
        ("compatible", GEMINI),
        ("gemini", GEMINI),
    ],
)
async def test_a_chat_goes_on_after_an_overflow(chat, model, words):
    model.otherwise = lambda asked: Refusal(400, words) if len(str(asked.messages)) > 3000 else "Hi"
    await chat.say("x" * 5000)
    assert "model can take" in await chat.ending()
    await chat.say("hello")
    assert await chat.ending() == "Hi"


async def test_roles_alternate_after_turns_that_got_no_answer(chat, model, desk):
    model.will(Refusal(400), call("desk__echo", text="x"), Refusal(400))
    for text in ("One", "Two", "Three"):
        await chat.say(text)
    roles = [role for role, _ in model.requests[-1].messages]
    assert roles == ["user", "assistant", "user", "call", "result", "assistant", "user"]


@pytest.mark.parametrize("api", ["openai", "azure"])
async def test_reasoning_is_replayed_to_a_deployment(chat, model, desk, use, api):
    await use(api, "prod-chat")
    model.will([Reasoning("sealed"), call("desk__echo", text="x")])
    await chat.say("Go")
    assert model.requests[0].body["include"] == ["reasoning.encrypted_content"]
    assert model.requests[1].texts("reasoning") == ["sealed"]


async def test_a_deployment_that_cannot_reason_is_asked_to_only_once(chat, model, use):
    await use("azure", "prod-chat")
    refusal = Refusal(400, "Encrypted content is not supported with this model.")
    model.otherwise = lambda asked: refusal if asked.body.get("include") else "Hi"
    for text in ("One", "Two"):
        await chat.say(text)
        assert await chat.ending() == "Hi"
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    ("api", "name"),
    [
        ("azure", "gpt-5.4"),
        ("bedrock", "anthropic.claude-sonnet-4-6"),
        ("bedrock", "openai.gpt-5.4"),
        ("bedrock", "qwen.qwen3-32b"),
    ],
)
async def test_a_cloud_gets_tools_and_only_its_own_key(
    chat, model, desk, use, monkeypatch, api, name
):
    for variable in ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AZURE_OPENAI_API_KEY"):
        monkeypatch.setenv(variable, "from-the-environment")
    await use(api, name)
    model.will(call("desk__echo", text="hi"), "It said hi.")
    await chat.say("Go")
    assert await chat.ending() == "It said hi."
    assert (desk.called("echo"), model.rejected) == ([{"text": "hi"}], [])
    assert model.requests[-1].body["model"] == name
    assert "from-the-environment" not in str(dict(model.requests[-1].headers))


AZURE = "https://acme.openai.azure.com"
BEDROCK = "https://bedrock-mantle.eu-west-1.api.aws"


@pytest.mark.parametrize(
    ("api", "typed", "kept"),
    [
        ("azure", f"{AZURE}/", f"{AZURE}/openai/v1"),
        ("azure", f"{AZURE}/openai/v1/", f"{AZURE}/openai/v1"),
        ("azure", f"{AZURE}/openai/deployments/a/responses?api-version=1", f"{AZURE}/openai/v1"),
        ("bedrock", " EU-West-1 ", BEDROCK),
        ("bedrock", f"{BEDROCK}/anthropic/v1/messages", BEDROCK),
    ],
)
def test_a_clouds_address_is_read_as_people_paste_it(api, typed, kept):
    assert model_choice.checked(api, "m", typed, KEY).address == kept
    with pytest.raises(Problem) as refused:
        model_choice.checked(api, "m", "", KEY)
    assert refused.value.field == "address"
