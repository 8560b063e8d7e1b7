"""What one host may resolve to, given who named it."""

from yarl import URL

from trunkline.egress.addresses import classify
from trunkline.egress.errors import Blocked, Refusal
from trunkline.egress.network import Reach
from trunkline.egress.urls import host_and_port


class Guard:
    def __init__(self, url: URL, reach: Reach, listed: frozenset[str] = frozenset()) -> None:
        self.host = host_and_port(url)
        self._secure = url.scheme == "https"
        self._excepted = reach is Reach.ANY or (reach is Reach.LISTED and self.host in listed)
        self._remedy = (
            f"If it is your own server, an admin can add {self.host} to internal_hosts "
            "(Admin › System › Network)."
            if reach is Reach.LISTED
            else "Only public https addresses can be used here."
        )

    def check_scheme(self) -> None:
        if not (self._secure or self._excepted):
            raise Blocked(
                f"The address of {self.host} must start with https://. {self._remedy}",
                Refusal.NOT_HTTPS,
            )

    def check_address(self, address: str) -> None:
        reason = classify(address)
        if reason is Refusal.METADATA:
            raise Blocked(f"{self.host} is a cloud metadata address, never allowed.", reason)
        if reason and not self._excepted:
            kind = reason.replace("_", "-")
            raise Blocked(f"{self.host} is a {kind} address. {self._remedy}", reason)
