"""Opens the core for a command, and names the operator in the log of admin changes."""

import asyncio
import contextlib
import functools
import getpass
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec

from trunkline.core import Core, open_core
from trunkline.identity import audit
from trunkline.settings import Environment

P = ParamSpec("P")


def with_core(
    command: Callable[Concatenate[Core, P], Coroutine[Any, Any, None]],
) -> Callable[P, None]:
    """Makes a command of `async def f(core, ...)`. It goes below `@app.command()`."""

    async def opened(*args: P.args, **kwargs: P.kwargs) -> None:
        audit.actor.set(_operator())
        async with open_core(Environment.from_process()) as core:
            await core.settings()
            await command(core, *args, **kwargs)

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        asyncio.run(opened(*args, **kwargs))

    signature = inspect.signature(command)
    visible = signature.replace(parameters=list(signature.parameters.values())[1:])
    run.__signature__ = visible  # type: ignore[attr-defined]
    return run


def _operator() -> str:
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        return f"command line ({getpass.getuser()})"
    return "command line"
