"""FastMCP's fastest proxy: one upstream session, shared by all. Runs in its own environment."""

import argparse
import os

import uvicorn
import uvloop
from fastmcp import Client
from fastmcp.server import create_proxy
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--code-mode", action="store_true")
    options = parser.parse_args()

    verifier = StaticTokenVerifier({os.environ["BENCH_TOKEN"]: {"client_id": "bench"}})
    async with Client(options.url, auth=os.environ["BENCH_BEARER"]) as client:
        proxy = create_proxy(client, auth=verifier, dereference_schemas=False)
        if options.code_mode:
            from fastmcp.experimental.transforms.code_mode import CodeMode

            proxy.add_transform(CodeMode())
        app = proxy.http_app(json_response=True)
        config = uvicorn.Config(
            app, port=options.port, http="httptools", log_level="warning", access_log=False
        )
        await uvicorn.Server(config).serve()


if __name__ == "__main__":
    uvloop.run(main())
