"""The address and URL rules, which are pure: nothing here opens a socket."""

import pytest
import trustme

from trunkline.egress import (
    Blocked,
    Egress,
    Network,
    Reach,
    classify,
    clean_url,
    origin,
    parse_internal_host,
)
from trunkline.egress.guard import Guard
from trunkline.egress.urls import parse_url
from trunkline.errors import Problem

ADDRESSES = {
    None: "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808",
    "loopback": "127.0.0.1 127.9.9.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 ::127.0.0.1 2002:7f00:1::",
    "private": "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 fd12::1 fec0::1 64:ff9b::a00:1",
    "link_local": "169.254.1.1 fe80::1 fe80::1%eth0",
    "reserved": "224.0.0.1 255.255.255.255 198.18.0.1 ff02::1 2001:db8::1 2002:808:808:: 100::1",
    "metadata": "169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 fd00:ec2::254 "
    "::ffff:a9fe:a9fe ::a9fe:a9fe ::ffff:0:a9fe:a9fe 64:ff9b::a9fe:a9fe 64:ff9b:1::a9fe:a9fe "
    "2002:a9fe:a9fe:: 2001::5601:5601",
}


@pytest.mark.parametrize("reason", ADDRESSES)
def test_each_address_has_its_named_reason(reason):
    addresses = ADDRESSES[reason].split()
    assert {address: classify(address) for address in addresses} == dict.fromkeys(addresses, reason)


@pytest.mark.parametrize("reach", Reach)
def test_no_reach_or_listing_admits_a_metadata_address(reach):
    guard = Guard(parse_url("https://tools.example"), reach, frozenset({"tools.example:443"}))
    with pytest.raises(Blocked, match="metadata"):
        guard.check_address("169.254.169.254")


@pytest.mark.parametrize(
    "host", ["2130706433", "0x7f.1", "0177.0.0.1", "127.1", "127.0.0.1.", "１２７。0。0。1"]
)
def test_every_spelling_of_an_address_becomes_the_plain_one(host):
    assert origin(f"https://{host}/mcp") == "https://127.0.0.1"


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (" HTTPS://MCP.Example.com:443/Mcp?a=b%2Fc\r\n", "https://mcp.example.com/Mcp?a=b%2Fc"),
        ("https://mcp.example.com", "https://mcp.example.com"),
        ("https://bücher.example/mcp/", "https://xn--bcher-kva.example/mcp/"),
        ("http://[0:0::1]:80/", "http://[::1]/"),
    ],
)
def test_a_url_is_cleaned(typed, stored):
    assert clean_url(typed) == stored


@pytest.mark.parametrize(
    "typed",
    [
        *("", "example.com/s3cret", "ftp://example.com", "https://", "https:///s3cret"),
        *("https://ana:s3cret@example.com", "https://example.com/#s3cret", "https://a b/"),
        *("https://a.example\\@b.example", "https://example.com:0", "https://example.com:99999"),
        *("https://[::1", "https://a..example", "https://1.2.3.4.5", "https://a%2eexample"),
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(typed):
    with pytest.raises(Problem) as raised:
        clean_url(typed)
    assert "s3cret" not in raised.value.message


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (" Tools.Corp : 8443 ", "tools.corp:8443"),
        ("tools.corp.:80/mcp", "tools.corp:80"),
        ("HTTPS://tools.corp/mcp?x=1", "tools.corp:443"),
        ("[FD00:0::5]:9000", "[fd00::5]:9000"),
    ],
)
def test_an_internal_host_is_read_as_people_type_it(typed, stored):
    assert parse_internal_host(typed) == stored


@pytest.mark.parametrize("typed", ["", "tools.corp", "*.corp:80", "10.0.0.0/8", "fd00::5:80"])
def test_an_unclear_internal_host_is_refused_with_an_example(typed):
    with pytest.raises(Problem, match="such as"):
        parse_internal_host(typed)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("proxy", "socks5://ana:s3cret@proxy"),
        ("ca_certificates", "s3cret"),
        ("internal_hosts", ("x",)),
    ],
)
def test_a_bad_setting_names_its_field(field, value):
    network = Network(**{field: value})
    with pytest.raises(Problem) as raised:
        network.check()
    assert raised.value.field == field
    assert "s3cret" not in f"{raised.value.message} {network!r}"


def test_a_pasted_certificate_bundle_is_trusted_beside_the_system_ones():
    pem = "\ufeff# Főtanúsítvány\n" + trustme.CA().cert_pem.bytes().decode()
    pasted = Network(ca_certificates=pem.replace("\n", "\r\n  ")).tls_context()
    system = Network().tls_context()
    assert pasted.cert_store_stats()["x509_ca"] == system.cert_store_stats()["x509_ca"] + 1


def test_only_a_listed_server_can_name_internal_hosts():
    egress = Egress()
    egress.configure(Network(internal_hosts=("Tools.Corp:80",)))
    assert egress.reach_named_by("http://tools.corp/mcp", Reach.LISTED) is Reach.LISTED
    assert egress.reach_named_by("http://tools.corp/mcp", Reach.PUBLIC) is Reach.PUBLIC
    assert egress.reach_named_by("https://tools.corp/mcp", Reach.LISTED) is Reach.PUBLIC
