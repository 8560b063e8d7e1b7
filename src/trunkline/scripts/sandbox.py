"""Run a script in Monty, a Python interpreter in a worker process with no access to the host.

The script's only way out is `call`. Each use of it becomes a future, and the interpreter suspends
when it can do no more without their results. A suspended script can be dumped and loaded anywhere.
Values cross as JSON text, which is the cheapest form and can hold no host object.
"""

import asyncio
import os
import re
import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pydantic_monty as monty

from trunkline.fairness import Pool, in_thread, take_turn
from trunkline.scripts.limits import (
    COMPUTE_SECONDS,
    LARGEST_ANSWER,
    MOST_ARGUMENT_CHARACTERS,
    MOST_CALLS,
    MOST_COMPUTING,
    MOST_MEMORY,
    MOST_PRINTED,
    MOST_WORKERS,
    Result,
    ScriptError,
)

_PRELUDE = """\
import asyncio, json
async def call(name, arguments=None, **named):
    return json.loads(await __call(name, json.dumps({**(arguments or {}), **named})))
"""
_LIMITS: monty.ResourceLimits = {
    "max_memory": MOST_MEMORY,
    "max_feed_duration_secs": COMPUTE_SECONDS,
    "max_suspensions": 4 * MOST_CALLS,
    "max_total_sleep_secs": 1,
}
_SCRIPT_FILE = "<python-input-1>"  # Monty numbers what it is fed, and the prelude comes first
_EXIT_SECONDS = 0.25  # Monty's threads crash an interpreter that exits while they wind down
_ENCODED_AT_ONCE = 64 << 10
_TOO_MUCH_AT_ONCE = "These calls have over 10 MB of arguments together. Send less at a time."
_NICENESS = 10  # leaves a script about a tenth of a busy core, so that it still finishes
_AWAIT = "Write `await call(...)`."
_HINTS = {
    r"'coroutine' object": _AWAIT,
    r"yield|generator": "Build a list and return it.",
    r"'del'|\bdel statement": "Use `d.pop(key)`.",
    r"is not an iterator": "Generators are lists here: test the list, and take `[0]`.",
    r"gather.*(keyword|kwargs|return_exceptions)": "Use try/except in an `async def` of your own.",
    r"callable repl|repl.*(callable|function)|sub\(\)": "Give `re.sub` a string, or use findall.",
    r"subclassing": "Raise a built-in exception, and use dicts and lists as they are.",
    r"^(ModuleNotFound|Import)Error": "Import only re, math, datetime, collections, itertools.",
    r"^PermissionError|not supported in this environment|OS function": (
        "A script has no files, network or environment. Use `await call(...)`."
    ),
    r"^TimeoutError": f"A script may compute for {COMPUTE_SECONDS} seconds, and cannot sleep.",
    r"^MemoryError": (
        f"A script may hold {MOST_MEMORY >> 20} MB and print {MOST_PRINTED >> 10} KB. "
        "Keep only the fields that you need."
    ),
}


class Wants(NamedTuple):
    """The script waits for calls. `new` has those not seen before: id, tool name and JSON."""

    new: list[tuple[int, str, str]]


class Finished(NamedTuple):
    answer: str


class Program:
    """One script in its worker. Each method that runs it may raise `ScriptError`."""

    def __init__(self, session: monty.AsyncMontySession, steps: Pool, person_id: str) -> None:
        self._session, self._steps, self._person_id = session, steps, person_id
        self._printed = monty.CollectString(max_bytes=MOST_PRINTED)
        self._suspended: Any = None

    @property
    def printed(self) -> str:
        return self._printed.output

    async def start(self, code: str) -> Wants | Finished:
        await self._session.feed_run(_PRELUDE)
        async with self._step():
            return await self._advance(self._session.feed_start(code, print_callback=self._printed))

    async def load(self, dump: bytes) -> None:
        try:
            self._suspended = await self._session.load_snapshot(dump, print_callback=self._printed)
        except (monty.MontyError, ValueError, RuntimeError):
            raise ScriptError("This version of Trunkline cannot load the paused script.") from None

    async def dump(self) -> bytes:
        async with self._step():
            return bytes(await asyncio.to_thread(self._suspended.dump))

    async def resume(self, results: dict[int, Result]) -> Wants | Finished:
        settled = {
            number: {"exception": RuntimeError(text)} if failed else {"return_value": text}
            for number, (text, failed) in results.items()
        }
        async with self._step():
            return await self._advance(self._suspended.resume(settled))

    @asynccontextmanager
    async def _step(self) -> AsyncIterator[None]:
        """Wait until this script may compute.

        Only a few scripts compute at once, since a worker can send the node nearly all its memory
        in one message.
        """
        await self._steps.take(self._person_id)
        try:
            yield
        finally:
            self._steps.give_back(self._person_id)

    async def _advance(self, running: Any) -> Wants | Finished:
        new: list[tuple[int, str, str]] = []
        room = MOST_ARGUMENT_CHARACTERS
        try:
            at = await running
            while not isinstance(at, monty.MontyComplete | monty.AsyncFutureSnapshot):
                if not isinstance(at, monty.AsyncFunctionSnapshot):
                    at = await at.resume()  # an unknown name, which becomes a NameError
                elif at.is_os_function:
                    at = await at.resume_not_handled()
                elif at.function_name == "__call" and list(map(type, at.args)) == [str, str]:
                    name, text = map(str, at.args)
                    new.append((at.call_id, name, text))
                    if (room := room - len(name) - len(text)) < 0:
                        raise ScriptError(_TOO_MUCH_AT_ONCE)
                    at = await at.resume({"future": ...})
                else:
                    at = await at.resume({"exception": _not_callable(at.function_name)})
        except monty.MontyError as error:
            raise ScriptError(_explained(error)) from None
        if isinstance(at, monty.MontyComplete):
            await take_turn()  # reading the output converts it, which can take a tenth of a second
            return Finished(await _answer(at.output))
        self._suspended = at
        return Wants(new)


class Workers:
    """A node's worker processes, each started when it is first needed."""

    def __init__(self) -> None:
        self._closing = AsyncExitStack()
        self._pool: monty.AsyncMonty | None = None
        self._starting = asyncio.Lock()
        self._steps = Pool(MOST_COMPUTING)

    @asynccontextmanager
    async def program(self, person_id: str) -> AsyncIterator[Program]:
        async with self._starting:
            self._pool = self._pool or await self._closing.enter_async_context(
                monty.AsyncMonty(
                    min_processes=0,
                    max_processes=MOST_WORKERS,
                    # Count CPU time, since a worker has a low priority. Monty needs Linux for that.
                    execution_clock="cpu" if sys.platform == "linux" else "wall",
                    request_timeout=3 * COMPUTE_SECONDS,  # then a stuck worker is killed
                )
            )
        try:
            async with self._pool.checkout(script_name="script", limits=_LIMITS) as session:
                _lower_priority(session.worker_pid)
                yield Program(session, self._steps, person_id)
        except monty.MontyError as error:
            raise ScriptError(_explained(error)) from None

    async def close(self) -> None:
        await self._closing.aclose()
        await asyncio.sleep(_EXIT_SECONDS)


def _lower_priority(pid: int | None) -> None:
    """Let the node have the processor before a worker, or busy scripts would slow every call."""
    if pid and sys.platform != "win32":
        with suppress(OSError):  # it has died, or its priority is lower already
            os.setpriority(os.PRIO_PROCESS, pid, _NICENESS)
            # On Linux that covers only the main thread and threads started later. Monty already has
            # a second thread, in which it computes.
            for thread in Path(f"/proc/{pid}/task").iterdir():
                os.setpriority(os.PRIO_PROCESS, int(thread.name), _NICENESS)


def _not_callable(name: str) -> Exception:
    if name == "__call":
        return TypeError("call() takes the tool's name as a string, and then a dict")
    hint = f'. Write await call("{name}", {{...}})' if "__" in name else ""
    return NameError(f"name {name!r} is not defined{hint}")


def _explained(error: monty.MontyError) -> str:
    """Word an error with its line and, where the dialect is the cause, what to write instead."""
    if isinstance(error, monty.MontyCrashedError):
        return "The script's worker crashed or was stuck."
    text = str(error)
    if isinstance(error, monty.MontySyntaxError) and not text.startswith("SyntaxError"):
        text = f"SyntaxError: {text}"
    traced = isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError)
    frames = error.traceback() if traced else []  # type: ignore[attr-defined]
    lines = [frame.line for frame in frames if frame.filename == _SCRIPT_FILE]
    hints = (hint for sign, hint in _HINTS.items() if re.search(sign, text[:300]))
    hint = "" if text.startswith("RuntimeError: call(") else next(hints, "")
    place = f"Line {lines[-1]}: " if lines else ""
    return f"{place}{text}\n{hint}".rstrip()


async def _answer(value: object) -> str:
    """Return a script's last value as text."""
    if isinstance(value, str):
        text = value
    elif _fits(value, _ENCODED_AT_ONCE):
        text = _as_text(value)
    elif await in_thread(_fits, value, LARGEST_ANSWER):
        await take_turn()
        text = _as_text(value)
    else:
        raise ScriptError(
            f"The answer is over {LARGEST_ANSWER >> 20} MB. Return a summary, or fewer fields."
        )
    if "<coroutine object call>" in text:
        raise ScriptError(f"The answer holds a call that was never made. {_AWAIT}")
    return text


def _fits(value: object, room: int) -> bool:
    """Tell whether a value would fit in so many bytes if each repeated part were a copy.

    `[[[0] * 1000] * 1000] * 1000` is tiny in the sandbox, and gigabytes as text.
    """
    unread = [value]
    while unread and room >= 0:
        room -= sys.getsizeof(each := unread.pop())
        if isinstance(each, str | int | float):
            continue
        if isinstance(each, monty.MontyClassProxy):
            unread.append(each.attributes)
        elif isinstance(each, dict):
            unread += chain(each, each.values())
        elif isinstance(each, list | tuple | set | frozenset | deque):
            unread += each if room >= 0 else ()
        else:
            room -= len(repr(each))
    return room >= 0


def _as_text(value: object) -> str:
    with suppress(TypeError, ValueError, RecursionError):  # such as a dict with tuples for keys
        return msgspec.json.encode(value, enc_hook=repr).decode()
    try:
        return repr(value)
    except (ValueError, RecursionError):
        raise ScriptError("The answer has too long a number, or is nested too deeply.") from None
