"""Another person making reads, in a process of their own, so that the load cannot delay them.

It takes a token, and PORT:PID for each node. It prints a line once it is warm. When its input ends
it prints its longest wait, and the most CPU time that a node spent during one wait, which a busy
machine does not inflate. A read that fails ends it with the reply.
"""

import json
import select
import sys
import time
from http.client import HTTPConnection

import psutil

PAUSE_SECONDS = 0.02
CALL = {"name": "desk__read", "arguments": {}}
BODY = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": CALL}).encode()


def read(node: HTTPConnection, process: psutil.Process, token: str) -> tuple[float, float]:
    cpu, started = sum(process.cpu_times()[:2]), time.perf_counter()
    node.request("POST", "/mcp", BODY, {"Authorization": f"Bearer {token}"})
    reply = node.getresponse().read()
    if b'"text":"ok"' not in reply:
        sys.exit(f"The bystander's read failed: {reply[:300]!r}")
    return time.perf_counter() - started, sum(process.cpu_times()[:2]) - cpu


def main(token: str, *addresses: str) -> None:
    nodes = [
        (HTTPConnection("127.0.0.1", int(port), timeout=120), psutil.Process(int(pid)))
        for port, pid in (address.split(":") for address in addresses)
    ]
    for node in nodes * 3:
        read(*node, token)
    print("warm", flush=True)
    reads, is_over = [], False
    while not is_over:
        is_over = bool(select.select([sys.stdin], [], [], PAUSE_SECONDS)[0])
        reads += [read(*node, token) for node in nodes]
    print(*map(max, zip(*reads, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
