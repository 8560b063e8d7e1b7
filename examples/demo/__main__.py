"""Start Trunkline afresh, with sample people, sample services and a scripted assistant."""

import argparse
import asyncio
import os
import shutil
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from examples.demo.accounts import PEOPLE
from examples.demo.host import Host
from examples.demo.mail import MailService
from examples.demo.service import HERE
from examples.demo.serving import serving
from examples.demo.tickets import TicketService

DATA_DIR = HERE.parents[1] / "build" / "demo"
TRUNKLINE = Path(sys.executable).with_name("trunkline")


class CommandFailed(Exception):
    pass


async def trunkline(*arguments: str, capture: bool = False) -> str:
    """Run a command to its end, or end it when the demo is stopped."""
    stdout = asyncio.subprocess.PIPE if capture else None
    process = await asyncio.create_subprocess_exec(TRUNKLINE, *arguments, stdout=stdout)
    try:
        output, _ = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
    if process.returncode:
        raise CommandFailed(f"The demo stopped because `trunkline {arguments[0]}` failed.")
    return (output or b"").decode().strip()


async def run(port: int) -> None:
    # Ctrl-C cancels this task. So must `kill`, or Trunkline would be left running.
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    make_host = partial(Host, trunkline_url=f"http://127.0.0.1:{port}")
    async with (
        serving(MailService, port + 1),
        serving(TicketService, port + 2),
        serving(make_host, port + 3) as host,
    ):
        await trunkline("apply", str(HERE / "setup.yaml"))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(trunkline("serve", "--port", str(port)))
            await welcome(host)


async def welcome(host: Host) -> None:
    invitations = {email: await trunkline("invite", email, capture=True) for email in PEOPLE}
    await host.wait_for_trunkline()
    for email, invitation in invitations.items():
        await host.enrol(email, invitation)
    print("\nOpen a link to sign in, then click the suggested questions. Ana is an admin.\n")
    for email, link in host.links().items():
        print(f"  {PEOPLE[email]}  {link}")
    print(f"\nTheir addresses are {' and '.join(PEOPLE)}, with the password {host.password}")
    print("The assistant is scripted. Choose a real model under Admin › Assistant › Model.")
    print("Ctrl-C ends the demo.\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.demo", description=__doc__)
    parser.add_argument("--port", type=int, default=8400, help="the demo also takes the next three")
    port = parser.parse_args().port

    # Before anything is deleted: the ports may belong to a demo that is still running.
    for offset, name in enumerate(["DEMO_TRUNKLINE", "DEMO_MAIL", "DEMO_TICKETS", "DEMO_HOST"]):
        try:
            socket.create_server(("127.0.0.1", port + offset)).close()
        except (OSError, OverflowError) as error:
            sys.exit(f"Port {port + offset} cannot be used: {error}. Choose another with --port.")
        os.environ[name] = f"127.0.0.1:{port + offset}"

    # The shell may be set up for a real installation, which must not gain sample admins.
    os.environ.pop("TRUNKLINE_DATABASE_URL", None)
    os.environ.pop("TRUNKLINE_SECRET_KEY", None)
    os.environ["TRUNKLINE_DATA_DIR"] = str(DATA_DIR)
    shutil.rmtree(DATA_DIR, ignore_errors=True)
    try:
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            asyncio.run(run(port))
    except* CommandFailed as failed:
        sys.exit(str(failed.exceptions[0]))


if __name__ == "__main__":
    main()
