"""Rules for the whole suite. Fixtures live in `tests/fixtures`, one module per subject."""

import os
import pkgutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Python's container images turn bytecode off. Every worker would then rewrite the assertions of
# every test, and every process that a test starts would compile Trunkline again.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

pytest_plugins = [
    f"tests.fixtures.{module.name}"
    for module in pkgutil.iter_modules([str(Path(__file__).parent / "fixtures")])
]

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skipped test is a failure in CI: {report.longrepr}"
    return report
