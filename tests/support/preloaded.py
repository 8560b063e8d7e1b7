"""What the fork server of `tests.support.processes` imports, once for all the processes."""

import gc
import importlib
import os

before = dict(os.environ)
for module in (
    "trunkline.cli.operations",
    "trunkline.server.serving",
    "trunkline.connections.oauth.provider",
    "trunkline.assistant.providers",
    "pydantic_ai.models.openai",
):
    importlib.import_module(module)
SET_BY_IMPORTS = dict(os.environ.items() - before.items())

gc.freeze()  # or each fork would copy every page as it collects
