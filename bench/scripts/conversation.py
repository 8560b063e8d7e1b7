"""A conversation whose model is played by a solution, and the tokens and turns that it takes."""

import json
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


class Conversation:
    """`added` has, for each request to the model, the text that is new since the one before."""

    def __init__(self, client: PersonClient, request: str) -> None:
        self._client = client
        self._found: set[str] = set()
        self.added = [compact(client.tools("anthropic")) + request]

    def search(self, queries: Sequence[str]) -> None:
        [found] = self._turn([("search_tools", {"queries": queries})])
        self._found |= {tool["name"] for tool in found.structured["tools"]}

    def calls(self, name: str, arguments: Iterable[Json]) -> list[Any]:
        """Make calls in one turn, as a model may when none needs another's result."""
        if name not in self._found:
            raise BenchError(f"The search did not find {name}.")
        wrapped = [("call_tool", {"name": name, "arguments": each}) for each in arguments]
        return [answer.structured for answer in self._turn(wrapped)]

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
