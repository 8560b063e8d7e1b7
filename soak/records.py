"""What each party saw during a run. Times are epoch seconds, all from this machine's clock."""

from typing import Literal

from msgspec import Struct


class Issued(Struct, tag=True):
    """The provider issued a pair of tokens. A sign-in starts a family, at generation 0."""

    at: float
    family: str
    generation: int
    account: str
    cut: bool = False  # its reply was dropped on purpose


class Ended(Struct, tag=True):
    at: float
    family: str
    why: Literal["reused", "revoked"]


class Arrived(Struct, tag=True):
    """A tool call reached the server. It is written before the call is answered."""

    at: float
    call: str
    account: str  # whose token it carried
    session_of: str
    ran: bool = True  # false if the token or the session was refused
    fate: Literal["answered", "stalled", "cut"] = "answered"


Entry = Issued | Ended | Arrived


class Call(Struct):
    """A read or a change as its client saw it. A change takes several requests."""

    id: str
    person: str
    changes: bool
    started: float  # of an approved change: when it was first sent after Approve
    approved: float | None = None  # when Approve was sent, even if no reply came
    answers: list[str] = []
    reasons: list[str] = []


class Revocation(Struct):
    person: str
    kind: str
    committed: float
    lifted: float  # when giving the access back began


class Disturbance(Struct):
    at: float
    kind: Literal["node", "database", "server", "failover", "disk"]
    # By connection: when each token refresh began that a killed node left unfinished.
    refreshing: dict[str, float] = {}
    # Of a full disk: when every node had answered /healthz with 503, and when room was made.
    noticed: float | None = None
    ended: float = 0


class Loss(Struct):
    """A connection that needed reconnecting, and the tokens that it was left with."""

    person: str
    connection: str
    family: str
    generation: int


class Activity(Struct):
    call: str
    person: str
    outcome: str


class Records(Struct):
    journal: list[Entry] = []
    calls: list[Call] = []
    revocations: list[Revocation] = []
    disturbances: list[Disturbance] = []
    losses: list[Loss] = []
    activity: list[Activity] = []
    megabytes: list[float] = []  # of the node that is never killed, each second
    unserved: list[str] = []  # who got no answer once the faults had stopped

    @property
    def arrivals(self) -> list[Arrived]:
        return [entry for entry in self.journal if isinstance(entry, Arrived)]

    @property
    def issues(self) -> list[Issued]:
        return [entry for entry in self.journal if isinstance(entry, Issued)]


def answer_text(account: str, call: str) -> str:
    return f"{account}'s answer to {call}"
