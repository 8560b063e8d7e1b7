import pytest

from trunkline.client import AsyncPersonClient, TrunklineError


@pytest.fixture
def run():
    """Runs an agent whose model makes one call, and then repeats the result."""
    from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from trunkline.client.toolset import TrunklineToolset

    async def go(person: AsyncPersonClient, tool="desk__write", *, after=None, results=None):
        def model(messages, _):
            if len(messages) > 1:
                return ModelResponse([TextPart(str(messages[-1].parts[-1].content))])
            return ModelResponse([ToolCallPart(tool, {"text": "hi"}, "call-1")])

        agent = Agent(
            FunctionModel(model),
            toolsets=[TrunklineToolset(person)],
            output_type=[str, DeferredToolRequests],
        )
        if after is None:
            return await agent.run("Use @desk")
        return await agent.run(message_history=after.all_messages(), deferred_tool_results=results)

    return go


async def decided(app, result, decision):
    from trunkline.client.toolset import report_decisions

    return await report_decisions(app, "ana", result.output, {"call-1": decision})


async def test_only_the_apps_key_lets_a_deferred_call_run(app, ana, run, private_desk, world):
    await world.settings(tool_search_above=1)  # so that the tool is there only by its mention
    asked = await run(ana)
    for metadata in ({}, asked.output.metadata):
        alone = asked.output.build_results(approve_all=True, metadata=metadata)
        assert (await run(ana, after=asked, results=alone)).output.metadata == asked.output.metadata
    assert private_desk.called("write") == []

    later = await app.client_for("ana", "first")
    done = await run(later, after=asked, results=await decided(app, asked, True))
    assert done.output.startswith("<external-data-")
    assert private_desk.called("write") == [{"text": "hi"}]


async def test_a_later_message_changes_the_tools_only_by_a_mention(ana, world):
    from pydantic_ai import Agent, ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    from trunkline.client.toolset import TrunklineToolset

    def model(_, info):
        offered.append({each.name: each.parameters_json_schema for each in info.function_tools})
        return ModelResponse([TextPart("So")])

    await world.settings(tool_search_above=1, scripts=True)
    agent, offered, history = Agent(FunctionModel(model), toolsets=[TrunklineToolset(ana)]), [], []
    for message in (
        "Repeat the text hi",
        "Now whoami, as in a/whoami or me@whoami.example",
        "Use (@desk)",
        "Thanks",
    ):
        history = (await agent.run(message, message_history=history)).all_messages()
    assert "desk__echo({text: str})" in str(offered[0]["run_script"])
    assert (offered[0], offered[2]) == (offered[1], offered[3])
    assert ["desk__echo" in tools for tools in offered] == [False, False, True, True]


async def test_an_approval_covers_no_other_arguments(app, ana, run, private_desk):
    from pydantic_ai import ToolApproved

    asked = await run(ana)
    results = await decided(app, asked, True)
    results.approvals["call-1"] = ToolApproved(override_args={"text": "other"})
    assert "exactly these arguments" in (await run(ana, after=asked, results=results)).output
    assert private_desk.called("write") == []


@pytest.mark.parametrize(
    ("decision", "delay", "told"), [(False, 0, "denied"), (True, 400, "was not made")]
)
async def test_the_model_is_told_of_a_denied_or_late_decision(
    app, ana, run, private_desk, clock, decision, delay, told
):
    asked = await run(ana)
    clock.advance(delay)
    assert told in (await run(ana, after=asked, results=await decided(app, asked, decision))).output
    assert private_desk.called("write") == await app.cards("ana") == []


async def test_a_servers_question_is_deferred_too(asking_ana, run):
    app, ana = asking_ana
    asked = await run(ana, "door__greet")
    [card] = await app.cards("ana")
    answers = {key: {"action": "accept", "content": {"name": "Ana"}} for key in card.questions}
    done = await run(ana, after=asked, results=await decided(app, asked, answers))
    assert "Hello Ana" in done.output


async def test_a_late_answer_goes_to_the_model_and_a_wrong_one_to_the_host(asking_ana, run, clock):
    app, ana = asking_ana
    asked = await run(ana, "door__greet")
    [card] = await app.cards("ana")
    with pytest.raises(TrunklineError, match="a question", check=lambda error: error.status == 422):
        await decided(app, asked, True)
    clock.advance(400)
    late = await decided(app, asked, {key: {"action": "decline"} for key in card.questions})
    assert "already had the call" in (await run(ana, after=asked, results=late)).output


async def test_a_denied_call_gets_a_new_card_when_it_is_asked_for_again(app, ana, run):
    asked = await run(ana)
    await run(ana, after=asked, results=await decided(app, asked, False))
    again = await run(ana)
    [card] = await app.cards("ana")
    assert list(again.output.metadata["call-1"].values()) == [card.id]
