import time

import pytest

from trunkline.scripts import sandbox


@pytest.fixture(autouse=True, scope="module")
def one_pause_for_monty():
    """A node pauses as it closes, in case its process exits next. Here a module pauses once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sandbox, "_EXIT_SECONDS", 0)
        yield
    time.sleep(sandbox._EXIT_SECONDS)
