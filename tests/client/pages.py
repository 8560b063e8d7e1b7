"""The code blocks of a page of the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def code_blocks(page):
    return re.findall(r"^```\w*\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
