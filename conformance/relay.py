"""The command that the suite starts. It hands over to the driver, which is already loaded."""

import json
import os
import socket
import sys

if __name__ == "__main__":
    port, url = sys.argv[1:]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    with socket.create_connection(("127.0.0.1", int(port))) as driver:
        driver.sendall(json.dumps([url, context]).encode() + b"\n")
        transcript, failure = json.load(driver.makefile())
    print(*transcript, sep="\n")
    sys.exit(failure)
