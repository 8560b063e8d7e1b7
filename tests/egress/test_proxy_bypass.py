"""Which requests skip the proxy."""

import pytest
from yarl import URL

from tests.support.inspecting_proxy import inspecting_proxy, secured
from trunkline import settings
from trunkline.calls import Answer
from trunkline.egress import Blocked, Reach, TlsFailed
from trunkline.errors import Problem

TYPED = " *.Corp.Example, .lan;localhost\n\ntools.example:8443 10.1.2.3/8 [fd00::5]"


@pytest.mark.parametrize(
    ("url", "direct"),
    [
        ("https://corp.example/mcp", True),
        ("https://a.b.CORP.example.:444", True),
        ("https://notcorp.example", False),
        ("https://corp.example.com", False),
        ("http://localhost:11434", True),
        ("https://tools.example:8443", True),
        ("https://tools.example", False),
        ("http://10.9.9.9", True),
        ("http://11.0.0.1", False),
        ("http://[fd00::5]:80", True),
    ],
)
def test_entries_match_as_in_no_proxy(url, direct):
    changes = {"proxy": "http://proxy.example:3128", "proxy_bypass": TYPED}
    network = settings.preview(settings.Settings(), changes).network
    assert (network.proxy_for(URL(url)) is None) == direct


@pytest.mark.parametrize("typed", ["*", "corp.*", "10.0.0.0/99", "corp.example/path"])
def test_an_entry_that_means_nothing_is_refused(typed):
    with pytest.raises(Problem) as refused:
        settings.checked({"proxy_bypass": typed})
    assert refused.value.field == "proxy_bypass"


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_a_listed_host_is_reached_directly_and_still_guarded(core, world, desk, start_peer):
    async def fetch(reach):
        await core.settings()
        return await core.egress.fetch("GET", secured(desk.url), reach=reach)

    await world.settings(**await start_peer(inspecting_proxy()))
    await fetch(Reach.LISTED)  # only the proxy speaks TLS
    await world.settings(proxy_bypass="127.0.0.1")
    with pytest.raises(TlsFailed):
        await fetch(Reach.LISTED)
    with pytest.raises(Blocked):
        await fetch(Reach.PUBLIC)
    assert isinstance(await world.call(await world.person(), "desk__whoami"), Answer)
