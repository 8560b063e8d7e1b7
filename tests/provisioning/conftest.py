from pathlib import Path
from urllib.parse import urlsplit

import pytest

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture
async def keyed(start_desk):
    return await start_desk({"desk-key-0123": "service", "bens-token": "ben"})


@pytest.fixture
def sample(keyed):
    def read(name):
        return (SAMPLES / name).read_text("utf-8").replace("http://127.0.0.1:9100/mcp", keyed.url)

    return read


@pytest.fixture
def variables(keyed):
    return {"DESK": urlsplit(keyed.url).netloc, "DESK_KEY": "desk-key-0123"}
