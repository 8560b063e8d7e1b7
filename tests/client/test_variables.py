import re
from types import SimpleNamespace

import pytest


class Table:
    def to_csv(self):
        return "every,row"

    def __str__(self):
        return "every ... row"


NAMES = {"topic": "{order}", "order": SimpleNamespace(id=7), "größe": 3, "table": Table()}


def filled(prompt):
    from trunkline.client import notebook

    return notebook.fill_variables(prompt, NAMES)


@pytest.mark.parametrize(
    ("prompt", "sent"),
    [
        ("{order.id}, { größe }", "7, 3"),
        ("{topic}", "{order}"),
        ("{{topic}} {{missing}}", "{topic} {missing}"),
        ("{{topic[0]}}", "{topic[0]}"),
        ("{{größe:.2f}} {topic: text}", "{größe:.2f} {topic: text}"),
        ("{table}", "every,row"),
        ('{"a": {"b": {order.id}}}', '{"a": {"b": 7}}'),
        *((same, same) for same in ['{"a": {"b": [1]}}', "{} {1,3} {a: 1} }{", "{{}}", "{ f(x) }"]),
    ],
)
def test_variables_are_filled_and_other_braces_left(prompt, sent):
    assert filled(prompt) == sent


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ("{tpoic}", "no variable named tpoic"),
        ("{order.total}", "no attribute 'total'"),
        ("{table.to_csv()}", "is code"),
        *(
            (code, "is code")
            for code in ["{len(topic)}", "{größe:.2f}", "{topic!r}", "{größe + 1}"]
        ),
    ],
)
def test_what_cannot_be_filled_says_why(prompt, cause):
    from IPython.core.error import UsageError

    with pytest.raises(UsageError, match=re.escape(cause)):
        filled(prompt)
