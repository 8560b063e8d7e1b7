"""A reply as a cell's output: its tool calls, the answer, and what the person must do."""

import json
import re
from html import escape

from trunkline.client.outcomes import Answer, NeedsConnection, NoAnswer, Outcome, Waiting
from trunkline.client.records import CallMade, Reply

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Jupyter would typeset the text between two prices as a formula, and a formula can hold a link.
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"


def bundle(reply: Reply) -> dict[str, str]:
    """The Markdown comes as the server's safe HTML: Jupyter's own renderer loads any image."""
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
