"""The guard end to end. Every name resolves to loopback, where the test's own servers listen."""

import asyncio
import base64
import gzip
import socket
import ssl
import zlib

import httpx2
import pytest
import trustme
from aiohttp import web
from yarl import URL

from tests.fixtures import loopback
from tests.support.inspecting_proxy import pipe
from tests.support.mcp_servers import serve_http
from trunkline.egress import (
    Blocked,
    Disconnected,
    Egress,
    EgressError,
    Network,
    Reach,
    TimedOut,
    TlsFailed,
    TooLarge,
    Unreachable,
    client,
    http1,
)
from trunkline.egress.httpx_clients import blocking_client


@pytest.fixture
async def egress(start_peer):
    async def resolver(host):
        if host == "unknown.test":
            raise OSError
        return ["127.0.0.1"]

    egress = Egress(resolver)
    yield egress
    await egress.close()


@pytest.fixture
def site(start_peer):
    """A server that records requests, redirects to ?to=, and otherwise says hello."""

    async def site(tls=None):
        seen = []

        async def handler(request):
            seen.append((request.headers, request.transport.get_extra_info("peername")))
            if "to" in request.query:
                return web.Response(status=307, headers={"Location": request.query["to"]})
            if request.path == "/hang":
                await asyncio.Future()
            headers = {"Set-Cookie": "who=ana", "Content-Encoding": "gzip"}
            return web.Response(
                body=gzip.compress(b"hello" * int(request.query.get("n", 1))), headers=headers
            )

        url = await start_peer(serve_http(handler, tls=tls))
        return url.replace("127.0.0.1", "tools.test"), seen

    return site


@pytest.fixture(scope="module")
def private_ca():
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("tools.test").configure_cert(context)
    return authority.cert_pem.bytes().decode(), context


@pytest.fixture
async def proxy(request, private_ca):
    """A forwarding proxy for loopback that wants ana:p@sß€. Yields its port and what it saw."""
    seen = []

    async def forward(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        method, where, _ = head.decode().split(" ", 2)
        seen.append(method)
        if base64.b64encode("ana:p@sß€".encode()) not in head:
            writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        port = URL(where if "//" in where else f"//{where}").port
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(head)
        await asyncio.gather(
            pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True
        )

    tls = private_ca[1] if getattr(request, "param", None) == "https" else None
    server = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=tls)
    yield server.sockets[0].getsockname()[1], seen
    server.close()


async def refusal(egress, url, reach, method="GET", **options):
    with pytest.raises(Blocked) as raised:
        await egress.fetch(method, url, reach=reach, **options)
    return raised.value.reason


@pytest.mark.parametrize("host", ["tools.test", "127.0.0.1", "0x7f.1", "[::ffff:127.0.0.1]"])
@pytest.mark.parametrize("reach", [Reach.PUBLIC, Reach.LISTED])
async def test_loopback_is_refused_in_every_spelling(egress, site, private_ca, host, reach):
    url, seen = await site(private_ca[1])
    assert await refusal(egress, url.replace("tools.test", host), reach) == "loopback"
    assert not seen


async def test_a_kept_connection_serves_no_other_reach_and_no_later_settings(
    egress, site, private_ca
):
    url, seen = await site(private_ca[1])
    egress.configure(Network((url,), ca_certificates=private_ca[0]))
    for _ in range(2):
        assert (await egress.fetch("GET", url, reach=Reach.LISTED)).body == b"hello"
    assert seen[0][1] == seen[1][1]
    assert "Cookie" not in seen[1][0]
    assert await refusal(egress, url, Reach.PUBLIC) == "loopback"
    egress.configure(Network(ca_certificates=private_ca[0]))
    assert await refusal(egress, url, Reach.LISTED) == "loopback"


async def test_http_needs_a_listing_of_that_very_port(egress, site):
    (listed, _), (other, _) = await site(), await site()
    egress.configure(Network((listed,)))
    assert (await egress.fetch("HEAD", listed, reach=Reach.LISTED)).status == 200
    assert await refusal(egress, other, Reach.LISTED) == "not_https"


async def test_a_change_does_not_risk_a_connection_that_has_idled(egress, site, monkeypatch):
    url, seen = await site()
    now = client.monotonic()
    for idled, method in enumerate(["POST", "GET", "POST"]):
        monkeypatch.setattr(client, "monotonic", lambda idled=idled: now + 2 * idled)
        await egress.fetch(method, url, reach=Reach.ANY)
    assert seen[0][1] == seen[1][1] != seen[2][1]


async def test_a_change_leaves_the_warm_connections_to_reads(egress, site, monkeypatch):
    url, seen = await site()

    def burst():
        return asyncio.gather(*(egress.fetch("GET", url, reach=Reach.ANY) for _ in range(8)))

    await burst()
    later = client.monotonic() + 2
    monkeypatch.setattr(client, "monotonic", lambda: later)
    await egress.fetch("POST", url, reach=Reach.ANY)
    await burst()
    ports = [peer for _, peer in seen]
    assert ports[8] not in ports[:8]
    assert len(set(ports)) == 9


@pytest.mark.parametrize(("method", "arrivals"), [("GET", 3), ("POST", 2), ("DELETE", 2)])
async def test_only_a_read_is_repeated_when_a_reused_connection_drops(
    egress, start_peer, method, arrivals
):
    seen = []

    async def drops(request):
        seen.append(request.method)
        if len(seen) > 1:
            request.transport.close()
            await asyncio.Future()
        return web.Response()

    url = await start_peer(serve_http(drops))
    await egress.fetch("GET", url, reach=Reach.ANY)
    with pytest.raises(Disconnected) as raised:
        await egress.fetch(method, url, reach=Reach.ANY)
    assert (raised.value.sent, len(seen)) == (True, arrivals)


async def test_a_change_that_was_not_yet_written_goes_on_a_new_connection(egress, site):
    (url, seen), sent = await site(), []
    await egress.fetch("GET", url, reach=Reach.ANY)
    [pool] = egress._pools.values()
    asyncio.get_running_loop().call_soon(pool._idle[0][0].close)  # just ahead of the write
    with await egress.send("POST", url, Reach.ANY, {}, on_sent=lambda: sent.append(1)) as response:
        assert await response.read() == b"hello"
    assert (len(sent), len(seen)) == (1, 2)
    assert seen[0][1] != seen[1][1]


async def test_a_stalled_tls_handshake_has_sent_nothing(egress):
    held = []
    async with await asyncio.start_server(lambda _, w: held.append(w), "127.0.0.1", 0) as server:
        url = f"https://tools.test:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(TimedOut) as raised:
            await egress.fetch("POST", url, reach=Reach.ANY, timeout=0.2)
        for writer in held:
            writer.close()
    assert not raised.value.sent


async def test_a_burst_shares_one_look_up_and_falls_back_to_the_next_address(site):
    (url, seen), asked = await site(), []

    async def resolver(host):
        asked.append(host)
        return ["127.0.0.2", "127.0.0.1"]

    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.2", URL(url).port))
        egress = Egress(resolver)
        await asyncio.gather(*(egress.fetch("GET", url, reach=Reach.ANY) for _ in range(4)))
        await egress.close()
    assert (asked, len(seen)) == (["tools.test"], 4)


async def test_the_suites_loopback_check_sees_every_dial(egress, site, monkeypatch):
    url, seen = await site()
    with monkeypatch.context() as patch:
        patch.setattr(loopback, "is_loopback", lambda _: False)
        patch.setattr(loopback, "attempts", attempts := [])
        with pytest.raises(Unreachable):
            await egress.fetch("GET", url, reach=Reach.ANY)
    assert (set(attempts), seen) == ({"127.0.0.1"}, [])


OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


def encoded(encoding, body):
    return OK + b"Content-Encoding: %b\r\nContent-Length: %d\r\n\r\n%b" % (
        encoding,
        len(body),
        body,
    )


@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 103 Early Hints\r\nEarly: 1\r\n\r\n" + encoded(b"identity", b"hello"),
        b"HTTP/1.0 200 OK\nServer: old\n\nhello",
        CHUNKED + b"2 \r\nhe\r\n3\r\nllo\r\n0\r\nEarly: trailer\r\n\r\n",
        encoded(b"GZIP", gzip.compress(b"he") + gzip.compress(b"") + gzip.compress(b"llo")),
        encoded(b"deflate", zlib.compress(b"hello")),
        encoded(b"deflate", zlib.compress(b"hello", wbits=-15)),
    ],
    ids=["interim", "old", "chunked", "members", "zlib", "raw"],
)
async def test_every_framing_is_read_however_it_is_cut(egress, start_peer, answer, step):
    async def raw(request):
        for start in range(0, len(answer), step):
            request.transport.write(answer[start : start + step])
            await asyncio.sleep(0)
        request.transport.close()
        await asyncio.Future()

    fetched = await egress.fetch("GET", await start_peer(serve_http(raw)), reach=Reach.ANY)
    assert (fetched.status, fetched.body, fetched.headers.get("Early")) == (200, b"hello", None)


async def test_a_connection_is_reused_after_head(egress, site):
    url, seen = await site()
    bodies = [(await egress.fetch(verb, url, reach=Reach.ANY)).body for verb in ("HEAD", "GET")]
    assert (bodies, seen[0][1]) == ([b"", b"hello"], seen[1][1])


@pytest.mark.parametrize("start", [OK + b"X: ", CHUNKED + b"0\r\nX: "], ids=["header", "trailer"])
async def test_endless_headers_are_cut_off(egress, start_peer, start):
    async def endless(request):
        request.transport.write(start + b"x" * 2**20)
        await asyncio.Future()

    with pytest.raises(Disconnected):
        await egress.fetch("GET", await start_peer(serve_http(endless)), reach=Reach.ANY)


async def test_an_answer_that_nobody_asked_for_reaches_nobody(egress, start_peer):
    async def twice(request):
        answer = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n"
        request.transport.write(answer + b"one" + answer + b"two")
        await asyncio.Future()

    url = await start_peer(serve_http(twice))
    for _ in range(2):
        assert (await egress.fetch("GET", url, reach=Reach.ANY)).body == b"one"


@pytest.mark.parametrize("interruption", ["cancelled", "stray answer"])
async def test_a_request_interrupted_before_its_write_is_not_written(interruption):
    near, far = socket.socketpair()
    _, connection = await asyncio.get_running_loop().create_connection(
        lambda: http1.Connection("tools.test"), sock=near
    )
    sending = asyncio.create_task(connection.send(b"POST / HTTP/1.1\r\n\r\n"))
    await asyncio.sleep(0)  # its write is now due, after this test's next step
    if interruption == "cancelled":
        sending.cancel()
    else:
        connection.data_received(encoded(b"identity", b"not yours"))
    with pytest.raises(asyncio.CancelledError if interruption == "cancelled" else Disconnected):
        await sending
    reader, writer = await asyncio.open_connection(sock=far)
    assert await reader.read() == b""
    writer.close()


async def test_headers_arrive_as_given_except_those_that_frame_the_request(egress, site):
    url, seen = await site()
    given = {"X-%s": "100%s", "Content-Length": "9", "X-After": "%(a)s", "host": "other.test"}
    await egress.fetch("GET", url, reach=Reach.ANY, headers=given)
    [(headers, _)] = seen
    assert (headers["X-%s"], headers["X-After"]) == ("100%s", "%(a)s")
    assert (headers.getall("Host"), headers.get("Content-Length")) == ([URL(url).authority], None)


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"SSH-2.0\r\n\r\n",
        OK + b"Content-Length: 9\r\n\r\ncut",
        CHUNKED + b"3\r\ncut\r\n",
        encoded(b"gzip", gzip.compress(b"cut", mtime=0)[:-4]),
        encoded(b"gzip", b"not gzip"),
        b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n",
    ],
)
async def test_a_broken_answer_is_never_taken_for_a_whole_one(egress, start_peer, answer):
    async def broken(request):
        request.transport.write(answer)
        request.transport.close()
        await asyncio.Future()

    with pytest.raises(Disconnected):
        await egress.fetch("POST", await start_peer(serve_http(broken)), reach=Reach.ANY)


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("secure", [True, False])
async def test_a_long_answer_is_whole_though_the_server_hangs_up_after_it(
    egress, start_peer, private_ca, encoding, sized, secure
):
    content = b"0123456789" * 800_000

    async def hasty(request):
        body = gzip.compress(content, 1) if encoding == "gzip" else content
        size = f"Content-Length: {len(body)}\r\n" if sized else ""
        head = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Encoding: {encoding}\r\n{size}\r\n"
        request.transport.write(head.encode() + body)
        request.transport.close()
        await asyncio.Future()

    url = await start_peer(serve_http(hasty, tls=private_ca[1] if secure else None))
    url = url.replace("127.0.0.1", "tools.test")
    egress.configure(Network(ca_certificates=private_ca[0]))
    body = (await egress.fetch("GET", url, reach=Reach.ANY, max_bytes=len(content))).body
    assert (len(body), body[-10:]) == (len(content), b"0123456789")


async def test_redirects_are_judged_and_credentials_stay_in_their_origin(egress, site):
    (home, at_home), (away, at_away) = await site(), await site()
    key = {"X-Key": "s3cret", "Accept": "image/png"}
    egress.configure(Network((home,)))
    await egress.fetch("POST", f"{home}?to=/next", reach=Reach.LISTED, headers=key, body=b"x")
    assert at_home[1][0]["X-Key"] == "s3cret"
    assert await refusal(egress, f"{home}?to={away}", Reach.LISTED) == "not_https"
    egress.configure(Network((home, away)))
    assert await refusal(egress, f"{home}?to={away}", Reach.LISTED, "POST", body=b"x") == "redirect"
    assert await refusal(egress, f"{home}?to=", Reach.LISTED) == "redirect"
    assert not at_away
    fetched = await egress.fetch("GET", f"{home}?to={away}/a", reach=Reach.LISTED, headers=key)
    assert (fetched.url, fetched.body) == (f"{away}/a", b"hello")
    assert (at_away[0][0].get("X-Key"), at_away[0][0]["Accept"]) == (None, "image/png")


async def test_a_redirect_can_be_left_unfollowed(egress, site):
    (home, at_home), (away, at_away) = await site(), await site()
    for to in ("/next", away):
        left = await egress.fetch("GET", f"{home}?to={to}", reach=Reach.ANY, follow_redirects=False)
        assert left.status == 307
    assert (len(at_home), at_away) == (2, [])


async def test_failures_name_their_cause_and_never_the_path(egress, site, private_ca):
    (plain, _), (secure, _) = await site(), await site(private_ca[1])
    await egress.fetch("GET", plain, reach=Reach.ANY)  # So that no time goes on connecting.
    for url, options, kind, words, sent in [
        (f"{plain}/hang?", {"timeout": 0.05}, TimedOut, "0.05 seconds", True),
        ("https://unknown.test/?", {}, Unreachable, "could not be found", False),
        (f"{secure}?", {}, TlsFailed, "private CA", False),
        (plain.replace("http", "https") + "?", {}, TlsFailed, "serves https", False),
        (f"{plain}?n=300000&", {}, TooLarge, "over 1 MB", True),
        (f"{plain}?", {"headers": {"Key": "s3cret\r\nX: y"}}, EgressError, "line break", False),
    ]:
        with pytest.raises(kind, match=words) as raised:
            await egress.fetch("GET", f"{url}s3cret", reach=Reach.ANY, **options)
        assert raised.value.sent is sent
        assert "s3cret" not in raised.value.message


async def test_the_proxy_carries_every_request_after_its_target_is_judged(
    egress, site, proxy, private_ca
):
    (port, at_proxy), (plain, _), (secure, seen) = proxy, await site(), await site(private_ca[1])
    egress.configure(
        Network((plain, secure), f"http://ana:p%40sß€@proxy.test:{port}", private_ca[0])
    )
    assert await refusal(egress, secure, Reach.PUBLIC) == "loopback"
    for url in (plain, secure):
        assert (await egress.fetch("GET", url, reach=Reach.LISTED)).body == b"hello"
    assert at_proxy == ["GET", "CONNECT"]
    assert "Proxy-Authorization" not in seen[0][0]
    egress.configure(Network(proxy=f"http://ana:wrong@proxy.test:{port}"))
    with pytest.raises(Unreachable, match="password"):
        await egress.fetch("GET", secure, reach=Reach.ANY)


@pytest.mark.parametrize("proxy", ["https"], indirect=True)
async def test_a_tunnel_runs_inside_the_proxys_own_tls(egress, site, proxy, private_ca):
    (port, at_proxy), (url, _) = proxy, await site(private_ca[1])
    egress.configure(Network((), f"https://ana:p%40sß€@tools.test:{port}", private_ca[0]))
    for _ in range(2):
        assert (await egress.fetch("GET", url, reach=Reach.ANY)).body == b"hello"
    assert at_proxy == ["CONNECT"]


async def test_the_certificate_is_checked_inside_a_tunnel(egress, site, proxy, private_ca):
    (port, _), (url, _) = proxy, await site(private_ca[1])
    egress.configure(Network((), f"http://ana:p%40sß€@proxy.test:{port}", private_ca[0]))
    with pytest.raises(TlsFailed, match=r"certificate of other\.test"):
        await egress.fetch("GET", url.replace("tools.test", "other.test"), reach=Reach.ANY)


async def test_an_issuing_ca_is_trusted_without_its_root(egress, site):
    issuing = trustme.CA().create_child_ca()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    issuing.issue_cert("tools.test").configure_cert(context)
    url, _ = await site(context)
    egress.configure(Network(ca_certificates=issuing.cert_pem.bytes().decode()))
    assert (await egress.fetch("GET", url, reach=Reach.ANY)).body == b"hello"
    with pytest.raises(TlsFailed, match=r"mismatch.*Check the address"):
        await egress.fetch("GET", url.replace("tools.test", "other.test"), reach=Reach.ANY)


async def test_a_proxy_that_is_not_trusted_is_the_one_blamed(egress, site, private_ca):
    (url, _), (tls_proxy, _) = await site(private_ca[1]), await site(private_ca[1])
    egress.configure(Network(proxy=tls_proxy))
    with pytest.raises(TlsFailed, match=f"certificate of {URL(tls_proxy).authority} "):
        await egress.fetch("GET", url, reach=Reach.ANY)


async def test_proxy_variables_are_ignored(egress, site, proxy, monkeypatch):
    (port, at_proxy), (url, seen) = proxy, await site()
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
    await egress.fetch("GET", url, reach=Reach.ANY)
    await egress.httpx_client(Reach.ANY).get(url)
    assert (at_proxy, len(seen)) == ([], 2)


async def test_the_httpx_client_is_held_to_the_same_rules(egress, site):
    (url, seen), (away, at_away) = await site(), await site()
    async with egress.httpx_client(Reach.ANY) as client:
        assert (await client.post(f"{url}?n=500000", json={})).content == b"hello" * 500_000
        assert (await client.get(f"{url}?to={away}", follow_redirects=True)).status_code == 307
        with pytest.raises(httpx2.ReadTimeout):
            await client.get(f"{url}/hang", timeout=0.01)
    assert "Cookie" not in seen[1][0]
    assert not at_away
    with pytest.raises(httpx2.ConnectError, match="https") as raised:
        await egress.httpx_client(Reach.PUBLIC).get(url)
    assert isinstance(raised.value.__cause__, Blocked)


@pytest.mark.parametrize(("secure", "reason"), [(False, "not_https"), (True, "loopback")])
async def test_a_download_is_redirected_inside_only_to_a_listed_host(site, secure, reason):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (hub, _), (store, at_store) = await site(), await site(context if secure else None)
    hub, store = (url.replace("tools.test", "127.0.0.1") for url in (hub, store))

    def download(*listed):
        network = Network(listed, ca_certificates=authority.cert_pem.bytes().decode())
        with blocking_client(network, hub) as client:
            return client.get(f"{hub}?to={store}").content

    with pytest.raises(Blocked) as raised:
        await asyncio.to_thread(download)
    assert (raised.value.reason, at_store) == (reason, [])
    assert await asyncio.to_thread(download, store) == b"hello"


async def test_a_download_follows_the_settings_and_not_the_environment(site, monkeypatch):
    (hub, _), (proxy, at_proxy) = await site(), await site()
    hub, proxy = (url.replace("tools.test", "127.0.0.1") for url in (hub, proxy))
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("no_proxy", "")
    with blocking_client(Network(), hub) as client:
        assert (await asyncio.to_thread(client.get, hub)).content == b"hello"
    assert at_proxy == []
