import re
from pathlib import Path

import trunkline
from trunkline.calls.call import Cause
from trunkline.policy import Reason

PAGE = Path(__file__).parents[2] / "docs" / "troubleshooting.md"
BASE_CLASS = {"upstream"}  # never raised itself


def test_the_page_lists_exactly_the_reasons_that_a_call_can_carry():
    package = Path(trunkline.__file__).parent
    sources = [
        f for p in ("egress", "backends", "connections") for f in (package / p).rglob("*.py")
    ]
    causes = {c for file in sources for c in re.findall(r'\bcause = "(\w+)"', file.read_text())}
    listed = re.findall(r"^\| `(\w+)` \|", PAGE.read_text().partition("## Reasons")[2], re.M)
    assert sorted(listed) == sorted({*Reason, *Cause, *causes} - BASE_CLASS)
