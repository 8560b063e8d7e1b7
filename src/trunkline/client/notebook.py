"""The `%%prompt` cell for Jupyter: fill in its variables, ask the assistant, show the reply."""

import getpass
import json
import keyword
import os
import re
from collections.abc import Mapping
from functools import reduce
from html import escape
from typing import Any

from IPython.core.error import StdinNotImplementedError, UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand
from IPython.display import display

from trunkline.client.person import PersonClient
from trunkline.client.records import (
    Answer,
    CallMade,
    NeedsConnection,
    NoAnswer,
    Outcome,
    Reply,
    Waiting,
)
from trunkline.client.transport import TrunklineError

_NAME = r"[^\W\d]\w*"
_PATH = rf"{_NAME}(?:\.{_NAME})*"
# Matches f-string code after a name: an index, a call, arithmetic, `!r`, `=` or a format spec.
_CODE = r"(?:[\[(!=]|:(?![\s\"'{\[])| *[-+*/%])[^{}\n]*"
_PLACEHOLDER = re.compile(
    rf"\{{(?P<escaped>\{{ *{_PATH}(?:{_CODE}| *)\}})\}}"
    rf"|\{{ *(?P<path>{_PATH})(?:(?P<code>{_CODE})| *)\}}"
)
# Methods that return a value's full contents, in pandas, Polars, NumPy and a Polars column.
_WHOLE = ("to_csv", "write_csv", "tolist", "to_list")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# CSS classes that turn MathJax off. Jupyter would otherwise typeset the text between two dollar
# signs as a formula, and a formula can hold a link.
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"


class PromptCells:
    """Runs `%%prompt` cells.

    Every failure is raised as a `UsageError`, which has no traceback: a verbose traceback would
    show variables, and the token among them.
    """

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._typed: dict[str, str] = {}

    @no_var_expand
    def run(self, line: str, cell: str) -> None:
        """Ask Trunkline's assistant, which reads from your connected services.

            %%prompt [NAME]
            What did {customer} write about order {order.id}?

        NAME is set to the reply, with its `text`, `calls` and `structured` result.
        """
        name = line.strip()
        if name and (not name.isidentifier() or keyword.iskeyword(name)):
            raise UsageError(
                "After %%prompt comes at most a variable's name. Ask on the next line."
            )
        reply = self._ask(fill_variables(cell, self._shell.user_ns))
        display(mime_bundle(reply), raw=True)  # type: ignore[no-untyped-call]
        if name:
            self._shell.user_ns[name] = reply

    def _ask(self, prompt: str) -> Reply:
        try:
            url = self._setting("TRUNKLINE_URL", "Trunkline's address")
            token = self._setting("TRUNKLINE_TOKEN", "Your notebook token")
            with PersonClient(url, token) as person:
                if token in prompt:
                    raise TrunklineError("The prompt holds your token, so it was not sent.")
                return person.prompt(prompt)
        except KeyboardInterrupt:
            problem = "The prompt was interrupted."
        except TrunklineError as error:
            problem = error.message
            if error.status in (None, 401, 403) or error.code is None:
                self._typed.clear()  # the address or the token may have been mistyped
        except Exception as error:
            problem = f"The prompt could not be sent ({type(error).__name__}). Check the address."
            self._typed.clear()
        raise UsageError(problem)

    def _setting(self, variable: str, question: str) -> str:
        if value := os.environ.get(variable, "").strip() or self._typed.get(variable):
            return value
        try:
            # The address is hidden too, in case the token is pasted there.
            self._typed[variable] = getpass.getpass(f"{question}: ").strip()
        except (StdinNotImplementedError, EOFError):
            raise TrunklineError(f"Set {variable} before you start Jupyter.") from None
        return self._typed[variable]


def fill_variables(prompt: str, names: Mapping[str, Any]) -> str:
    """Fill `{name}` and `{name.attribute}` from the kernel, without running any code.

    `{{name}}` gives `{name}`. Other braces, such as JSON's, stay as they are.
    """

    def fill(found: re.Match[str]) -> str:
        if found["escaped"]:
            return found["escaped"]
        if not found["code"]:
            return _in_full(_value(found["path"], names))
        if names.keys().isdisjoint(re.findall(_NAME, found[0])):
            return found[0]
        raise UsageError(
            f"{found[0]} is code, and a prompt takes only names and attributes. "
            "Put its value in a variable first, or double the braces to send it as text."
        )

    return _PLACEHOLDER.sub(fill, prompt)


def _value(path: str, names: Mapping[str, Any]) -> Any:
    name, *attributes = path.split(".")
    if name not in names:
        raise UsageError(
            f"There is no variable named {name}. Run the cell that sets it, "
            f"or write {{{{{path}}}}} to send the braces as text."
        )
    try:
        return reduce(getattr, attributes, names[name])
    except AttributeError as missing:
        raise UsageError(f"{{{path}}} cannot be filled in: {missing}.") from None


def _in_full(value: Any) -> str:
    """Return a value as text, whole. `str` drops the middle of a long table or array."""
    method = next((name for name in _WHOLE if hasattr(type(value), name)), None)
    return str(getattr(value, method)() if method else value)


def mime_bundle(reply: Reply) -> dict[str, str]:
    """Render a reply as a cell's output: its calls, its answer, and any links to follow.

    The answer is the server's safe HTML, because Jupyter's Markdown renderer loads any image.
    """
    links = list(filter(None, map(_link, reply.needs)))
    html = [
        *map(_call_html, reply.calls),
        reply.html,
        *(
            f'<p><a href="{escape(url)}" target="_blank" rel="noopener"><b>{escape(label)}</b></a>'
            ", then run this cell again.</p>"
            for label, url in links
        ),
    ]
    plain = [
        *(f"[{_summary(call)}]" for call in reply.calls),
        reply.text,
        *(f"{label}: {url}" for label, url in links),
    ]
    return {
        "text/html": f'<div class="{_NO_FORMULAS}">{"".join(html)}</div>',
        "text/plain": _CONTROLS.sub("", "\n".join(plain)),
    }


def _summary(call: CallMade) -> str:
    what = " › ".join(filter(None, [call.connector_name, call.title]))
    match call.outcome:
        case Answer(is_error=True):
            return f"{what}: the tool reported an error"
        case NoAnswer(message=message):
            return f"{what}: {message}"
    return f"{what}, {call.seconds:.1f} s"


def _call_html(call: CallMade) -> str:
    arguments = json.dumps(call.arguments, indent=2, ensure_ascii=False)
    return (
        f'<details style="opacity:.75"><summary>{escape(_summary(call))}</summary>'
        f"<pre>{escape(arguments)}</pre></details>"
    )


def _link(need: Outcome) -> tuple[str, str] | None:
    match need:
        case NeedsConnection(url=str(url)):
            return f"Connect {need.connector_name}", url
        case Waiting(url=str(url)):
            return "Answer in Trunkline", url
    return None
