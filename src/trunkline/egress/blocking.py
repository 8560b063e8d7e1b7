"""A blocking httpx2 client under the network settings, for a library that downloads in a thread.

It dials by itself, so each request and redirect is judged first, as behind a proxy.
"""

import socket

import httpx2

from trunkline.egress.guard import Guard
from trunkline.egress.network import Network, Reach
from trunkline.egress.urls import origin, parse_url


def blocking_client(network: Network, site: str) -> httpx2.Client:
    """`site` is the operator's choice and needs no listing. Where it redirects to does."""
    listed, proxy, trusted = network.listed(), network.proxy_url(), network.tls_context()

    def judge(request: httpx2.Request) -> None:
        url = parse_url(str(request.url))
        guard = Guard(url, Reach.ANY if origin(str(url)) == origin(site) else Reach.LISTED, listed)
        guard.check_scheme()
        for *_, address in socket.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM):
            guard.check_address(str(address[0]))

    through = None
    if proxy:
        through = httpx2.Proxy(str(proxy), ssl_context=trusted if proxy.scheme == "https" else None)
    return httpx2.Client(
        proxy=through,
        verify=trusted,
        follow_redirects=True,
        event_hooks={"request": [judge]},
        trust_env=False,
    )
