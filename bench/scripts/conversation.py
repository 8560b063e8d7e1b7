"""A conversation whose model is played by a solution, and the tokens and turns that it takes."""

import json
import re
import subprocess
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from bench.processes import ROOT, BenchError
from bench.scripts.services import PAGE, Json
from trunkline.client import Answer, PersonClient

_COUNT = """
const { countTokens } = require("gpt-tokenizer/encoding/o200k_base");
const texts = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(texts.map((text) => countTokens(text))));
"""


def tokens(texts: Sequence[str]) -> list[int]:
    """Count by OpenAI's o200k_base encoding. Unlike tiktoken, this package needs no download."""
    command, folder = ["node", "-e", _COUNT], ROOT / "tests" / "node"
    done = subprocess.run(
        command, cwd=folder, input=json.dumps(texts), capture_output=True, text=True, timeout=120
    )
    if done.returncode:
        raise BenchError(f"Tokens could not be counted. `make bench` installs it.\n{done.stderr}")
    return list(json.loads(done.stdout))


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def tools_in(code: str) -> list[str]:
    return sorted(set(re.findall(r'"(\w+__\w+)"', code)))


class Conversation:
    """`added` has, for each request to the model, the text that is new since the one before."""

    def __init__(self, client: PersonClient, request: str, *, is_shared: bool = True) -> None:
        """`is_shared` says whether Trunkline sees the request, which it does not on `/mcp`."""
        self._client = client
        tools = client.tools("anthropic", message=request if is_shared else "")
        listed = {tool["name"]: tool for tool in tools}
        self._listed = set(listed)
        self._found: set[str] = set()
        self._script_tool = compact(listed.get("run_script"))
        self.added = [compact(list(listed.values())) + request]

    def has(self, names: Iterable[str]) -> bool:
        """Whether the model was given these tools, and so need not search."""
        return all(name in self._listed or f"{name}(" in self._script_tool for name in names)

    def search(self, queries: Sequence[str]) -> None:
        [found] = self._turn([("search_tools", {"queries": queries})])
        self._found |= {tool["name"] for tool in found.structured["tools"]}

    def calls(self, name: str, arguments: Iterable[Json]) -> list[Any]:
        """Make calls in one turn, as a model may when none needs another's result."""
        if name in self._listed:
            calls = [(name, each) for each in arguments]
        elif name in self._found:
            calls = [("call_tool", {"name": name, "arguments": each}) for each in arguments]
        else:
            raise BenchError(f"The search did not find {name}.")
        return [answer.structured for answer in self._turn(calls)]

    def call(self, name: str, **arguments: Any) -> Any:
        return self.calls(name, [arguments])[0]

    def pages(self, name: str, key: str, **arguments: Any) -> list[Json]:
        """Read a whole list in the largest pages. Each needs the last one's cursor, so a turn."""
        page = self.call(name, **arguments, limit=PAGE)
        records: list[Json] = page[key]
        while page["next"]:
            page = self.call(name, **arguments, limit=PAGE, cursor=page["next"])
            records += page[key]
        return records

    def script(self, code: str) -> Any:
        """Run a script, which may use only tools whose results the model has been told about."""
        for name in tools_in(code):
            if name not in self._found and name not in self._script_tool:
                raise BenchError(f"The model was not told what {name} returns.")
        [answer] = self._turn([("run_script", {"code": code})])
        return json.loads(answer.result["content"][0]["text"])

    def _turn(self, calls: Sequence[tuple[str, Json]]) -> list[Answer]:
        answers, text = [], ""
        for name, arguments in calls:
            answer = self._client.call(name, arguments)
            if not isinstance(answer, Answer) or answer.is_error:
                raise BenchError(f"{name} gave no answer: {answer.text}")
            answers.append(answer)
            text += name + compact(arguments) + answer.text
        self.added.append(text)
        return answers


def costs(conversations: Sequence[Conversation]) -> list[dict[str, int]]:
    """`tokens` counts each text once. `resent` counts it in every request that holds it."""
    counts = iter(tokens([text for each in conversations for text in each.added]))
    sizes = [[next(counts) for _ in each.added] for each in conversations]
    return [{"tokens": sum(s), "resent": sum(accumulate(s)), "turns": len(s)} for s in sizes]
