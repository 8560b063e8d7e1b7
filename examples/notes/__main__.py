"""Serve the notes app on loopback."""

import argparse
import os

import uvicorn
from pydantic_ai.models.openai import OpenAIChatModel

from examples.notes.connectors import Connectors
from examples.notes.pages import create_app

NEEDED = ("TRUNKLINE_URL", "TRUNKLINE_APP_KEY", "OPENAI_BASE_URL", "NOTES_MODEL")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8410)
    port = parser.parse_args().port
    if missing := [name for name in NEEDED if not os.environ.get(name)]:
        parser.error(f"set {', '.join(missing)}, as examples/notes/README.md shows")
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    url, key, _, model = (os.environ[name] for name in NEEDED)
    connectors = Connectors(url, key, f"http://127.0.0.1:{port}/connected")
    # No access log, since the return address carries a one-time code.
    uvicorn.run(create_app(OpenAIChatModel(model), connectors), port=port, access_log=False)


if __name__ == "__main__":
    main()
