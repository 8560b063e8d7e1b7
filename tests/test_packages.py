"""Faults in the layout of packages that neither ruff nor mypy sees."""

import ast
import pkgutil
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"


def test_no_submodule_hides_a_name_that_its_package_imports():
    """Importing `a.b` sets `b` in `a`, over any `b` that `a` took from another package."""
    hidden = []
    for init in SOURCE.glob("trunkline/**/__init__.py"):
        package = ".".join(init.parent.relative_to(SOURCE).parts)
        submodules = {module.name for module in pkgutil.iter_modules([str(init.parent)])}
        hidden += [
            f"{package}.{name}"
            for node in ast.parse(init.read_text()).body
            if isinstance(node, ast.ImportFrom) and not f"{node.module}.".startswith(f"{package}.")
            for name in (alias.asname or alias.name for alias in node.names)
            if name in submodules
        ]
    assert not hidden
