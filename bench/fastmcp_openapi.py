"""FastMCP's `from_openapi`: serve one API, or try documents. Runs in its own environment."""

import argparse
import json
import logging
import os
from pathlib import Path

import httpx2
import uvicorn
import uvloop
from fastmcp import FastMCP
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier


async def serve(url: str, port: int) -> None:
    verifier = StaticTokenVerifier({os.environ["BENCH_TOKEN"]: {"client_id": "bench"}})
    headers = {"Authorization": f"Bearer {os.environ['BENCH_BEARER']}"}
    limits = httpx2.Limits(max_connections=100, max_keepalive_connections=100)
    async with httpx2.AsyncClient(base_url=url, headers=headers, limits=limits) as client:
        document = (await client.get("/openapi.json")).json()
        server = FastMCP.from_openapi(document, client, auth=verifier, dereference_schemas=False)
        app = server.http_app(json_response=True)
        config = uvicorn.Config(
            app, port=port, http="httptools", log_level="warning", access_log=False
        )
        await uvicorn.Server(config).serve()


async def count_tools(paths: list[Path]) -> None:
    """Prints how many tools each document gives, or null where converting it fails."""
    logging.disable()
    counts: list[int | None] = []
    async with httpx2.AsyncClient(base_url="http://127.0.0.1") as unused:
        for path in paths:
            try:
                server = FastMCP.from_openapi(json.loads(path.read_bytes()), unused)
                counts.append(len(await server.list_tools()))
            except Exception:
                counts.append(None)
    print(json.dumps(counts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", nargs="*", type=Path)
    parser.add_argument("--url")
    parser.add_argument("--port", type=int)
    options = parser.parse_args()
    uvloop.run(serve(options.url, options.port) if options.url else count_tools(options.documents))
