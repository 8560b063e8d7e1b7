"""`run_script`: short Python programs that call tools, so that only a result reaches the model.

Start with `runner.py`.
"""

from trunkline.scripts.report import ScriptCall
from trunkline.scripts.runner import Scripts

__all__ = ["ScriptCall", "Scripts"]
