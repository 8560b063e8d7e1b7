"""The steps before any request: the address rule, the name, and the connection."""

import asyncio
import contextlib

from aiohttp.helpers import is_ip_address

from trunkline.connectors import Connector
from trunkline.egress import Network, Resolver, Unreachable
from trunkline.egress.dialling import CONNECT_SECONDS, Dialler
from trunkline.egress.guard import Guard
from trunkline.egress.urls import parse_url
from trunkline.provisioning.doctor.findings import Report


async def reach(report: Report, connector: Connector, network: Network, resolver: Resolver) -> None:
    """Only the host is ever shown, since the rest of an address may be a secret."""
    url = parse_url(connector.url)
    host, guard = url.raw_host or "", Guard(url, connector.reach, network.listed())
    with report.step("address"):
        guard.check_scheme()
        if is_ip_address(host):
            guard.check_address(host)
        listed = ", listed in internal_hosts" if guard.host in network.listed() else ""
        report.note("ok", f"{url.scheme} to {guard.host}{listed}.")
    with report.step("name"):
        if is_ip_address(host):
            report.note("skipped", "The address needs no look-up.")
        else:
            report.note("ok", f"{host} is {', '.join(await _look_up(host, guard, resolver))}.")
    with report.step("connection"):
        proxy = network.proxy_url()
        dialler = Dialler(url, guard, resolver, proxy, network.tls_context)
        async with contextlib.AsyncExitStack() as closing:
            closing.push_async_callback(dialler.close)
            connection = await dialler.dial()
            closing.callback(connection.close)
            tls = connection.transport and connection.transport.get_extra_info("ssl_object")
            security = f"{tls.version()} and a trusted certificate" if tls else "no TLS"
        report.note("ok", f"Connected{' through the proxy' if proxy else ''}, with {security}.")


async def _look_up(host: str, guard: Guard, resolver: Resolver) -> list[str]:
    addresses = []
    with contextlib.suppress(OSError):  # a timeout is one too
        addresses = list(dict.fromkeys(await asyncio.wait_for(resolver(host), CONNECT_SECONDS)))
    if not addresses:
        raise Unreachable(
            f"The name {host} could not be found. Check its spelling, and this machine's DNS. "
            "Names are looked up here even when a proxy is set."
        )
    for address in addresses:
        guard.check_address(address)
    return addresses
