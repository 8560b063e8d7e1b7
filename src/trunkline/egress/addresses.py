"""The address rule: a pure function from an IP address to the reason that it is not public."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from trunkline.egress.errors import Refusal

# How a browser or a client names its own machine.
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


# The first match wins. `is_global` is no substitute: it passes multicast and embedded IPv4.
_RANGES = [
    (ip_network(network), reason)
    for reason, networks in {
        Refusal.METADATA: (
            "169.254.169.0/24",  # Most clouds.
            "169.254.170.0/24",  # Credentials of AWS containers.
            "169.254.0.23/32",  # Tencent.
            "169.254.42.42/32",  # Scaleway.
            "100.100.100.200/32",  # Alibaba.
            "168.63.129.16/32",  # Azure's host agent.
            "192.0.0.192/32",  # Oracle.
            "fd00:ec2::/32",
            "fd00:42::42/128",
            "fd20:ce::254/128",
            "fd00:c1::a9fe:a9fe/128",
            "fd00:a9fe:a9fe::1/128",
            "fe80::a9fe:a9fe/128",
        ),
        Refusal.LOOPBACK: ("127.0.0.0/8", "0.0.0.0/8", "::/127"),
        Refusal.PRIVATE: (
            *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),
            *("fc00::/7", "fec0::/10"),
        ),
        Refusal.LINK_LOCAL: ("169.254.0.0/16", "fe80::/10"),
        Refusal.RESERVED: (
            *("192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15"),
            *("198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3"),
            *("2001::/23", "2001:db8::/32", "3fff::/20"),
        ),
    }.items()
    for network in networks
]
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_ENDING_IN_IPV4 = [ip_network(n) for n in ("::/96", "::ffff:0:0:0/96", "64:ff9b:1::/48")]


def classify(text: str) -> Refusal | None:
    """Why this IP address is not public, or None if it is."""
    address = ip_address(text.partition("%")[0])
    reason = next((reason for network, reason in _RANGES if address in network), None)
    if isinstance(address, IPv4Address) or (reason and not address.teredo):
        return reason
    if address.ipv4_mapped or address in _NAT64:
        return classify(_last_four_bytes(address))
    if address.sixtofour or address.teredo:
        inner = address.teredo[1] if address.teredo else address.sixtofour
        return classify(str(inner)) or Refusal.RESERVED
    if any(address in network for network in _ENDING_IN_IPV4):
        return classify(_last_four_bytes(address)) or Refusal.RESERVED
    return None if address in _GLOBAL_UNICAST else Refusal.RESERVED


def _last_four_bytes(address: IPv6Address) -> str:
    return str(IPv4Address(address.packed[-4:]))
