"""The promises that a run is held to. Each check yields what broke its promise."""

from collections import Counter
from collections.abc import Callable, Iterator
from statistics import median

from soak.records import Loss, Records, answer_text

MOST_GROWTH_MB = 10
SAVING_SECONDS = 45  # how long a node may hold new tokens while it waits for the database
NOTICE_SECONDS = 5
REPLY_SECONDS = 2  # between the provider's record and its reply, on a busy machine


def right_person(records: Records) -> Iterator[str]:
    calls = {call.id: call for call in records.calls}
    ran = {arrival.call for arrival in records.arrivals if arrival.ran}
    for arrival in records.arrivals:
        if (call := calls.get(arrival.call)) is None:
            yield f"The server received {arrival.call}, which nobody sent."
        elif {arrival.account, arrival.session_of} != {call.person}:
            yield (
                f"{call.id} of {call.person} came with the token of {arrival.account}, "
                f"in the session of {arrival.session_of}."
            )
    for call in records.calls:
        for answer in call.answers:
            if answer != answer_text(call.person, call.id) or call.id not in ran:
                yield f"{call.id} of {call.person} was answered with {answer!r}."


def changes_run_once(records: Records) -> Iterator[str]:
    runs = Counter(arrival.call for arrival in records.arrivals if arrival.ran)
    for call in records.calls:
        if call.changes and runs[call.id] > 1:
            yield f"{call.id} ran {runs[call.id]} times."


def changes_were_approved(records: Records) -> Iterator[str]:
    changes = {call.id: call for call in records.calls if call.changes}
    for arrival in records.arrivals:
        call = changes.get(arrival.call)
        if call and (call.approved is None or arrival.at < call.approved):
            yield f"{call.id} reached the server without an approval."


def revocations_held(records: Records) -> Iterator[str]:
    """Even a call that the server turned away counts: it should never have been sent."""
    started = {call.id: call.started for call in records.calls}
    arrivals = records.arrivals
    for revocation in records.revocations:
        for arrival in arrivals:
            theirs = arrival.account == revocation.person and arrival.at < revocation.lifted
            if theirs and started.get(arrival.call, 0) > revocation.committed:
                yield f"{arrival.call} was sent after its person's {revocation.kind} was revoked."


def answers_are_logged(records: Records) -> Iterator[str]:
    """A change is logged as unknown before it is sent, and stays so if the database then fails."""
    logged = {(row.call, row.person, row.outcome) for row in records.activity}
    for call in records.calls:
        outcomes = ("answer", "unknown") if call.changes else ("answer",)
        if call.answers and not any((call.id, call.person, word) in logged for word in outcomes):
            yield f"{call.id} was answered, and has no activity row."


def nothing_is_logged_twice(records: Records) -> Iterator[str]:
    """A read is one request. A change takes several, and each has a row."""
    rows = Counter(row.call for row in records.activity)
    for call in records.calls:
        if not call.changes and rows[call.id] > 1:
            yield f"{call.id} has {rows[call.id]} activity rows."


def losses_are_explained(records: Records) -> Iterator[str]:
    for loss in records.losses:
        if explain(loss, records) is None:
            yield f"{loss.person} lost a connection ({loss.family}) for no known reason."


def explain(loss: Loss, records: Records) -> str | None:
    """The only excuse is a rotation whose result could not reach the database."""
    wanted = (loss.family, loss.generation + 1)
    rotation = next((it for it in records.issues if (it.family, it.generation) == wanted), None)
    if rotation is None:
        return None
    if rotation.cut:
        return "the provider rotated the tokens, and its reply was cut"
    for disturbance in records.disturbances:
        later = disturbance.at - rotation.at
        began = disturbance.refreshing.get(loss.connection)
        if began is not None and began <= rotation.at and abs(later) < SAVING_SECONDS:
            return "the node was killed between the provider's rotation and its own commit"
        if disturbance.kind == "server" and 0 <= later < REPLY_SECONDS:
            return "the provider was killed between its rotation and its reply"
    return None


def full_disks_are_noticed(records: Records) -> Iterator[str]:
    started = {call.id: call.started for call in records.calls}
    for full in (each for each in records.disturbances if each.kind == "disk"):
        if full.noticed is None or full.noticed - full.at > NOTICE_SECONDS:
            yield f"A node still said that it was ready {NOTICE_SECONDS} s after the disk filled."
            continue
        for arrival in records.arrivals:
            if arrival.at < full.ended and started.get(arrival.call, 0) > full.noticed:
                yield f"{arrival.call} was sent while it could not be recorded."


def memory_is_flat(records: Records) -> Iterator[str]:
    before, after = memory(records)
    if after - before > MOST_GROWTH_MB:
        yield f"A node grew from {before:.0f} to {after:.0f} MB."


def memory(records: Records) -> tuple[float, float]:
    """The medians of the second and the last fifth of the run. The first is its warm-up."""
    samples = records.megabytes
    fifth = max(len(samples) // 5, 1)
    return median(samples[fifth : 2 * fifth] or samples), median(samples[-fifth:])


def no_internal_errors(records: Records) -> Iterator[str]:
    for call in records.calls:
        for reason in {"internal_error", "HTTP 500"}.intersection(call.reasons):
            yield f"{call.id} met {reason}."


def everyone_recovers(records: Records) -> Iterator[str]:
    for person in records.unserved:
        yield f"{person} got no answer after the faults had stopped."


def tally(records: Records) -> dict[str, int]:
    """What the run did. With none of one of these, its checks would pass for nothing."""
    answered = Counter(call.changes for call in records.calls if call.answers)
    faults = Counter(disturbance.kind for disturbance in records.disturbances)
    fates = Counter(arrival.fate for arrival in records.arrivals)
    return {
        "reads answered": answered[False],
        "changes answered": answered[True],
        "changes not approved": sum(c.changes and not c.approved for c in records.calls),
        "token rotations": sum(issue.generation > 0 for issue in records.issues),
        "revocations": len(records.revocations),
        "nodes killed": faults["node"],
        "database crashes": faults["database"],
        "failovers": faults["failover"],
        "full disks": faults["disk"],
        "server crashes": faults["server"],
        "replies stalled": fates["stalled"],
        "replies cut": fates["cut"],
    }


def everything_was_tried(records: Records) -> Iterator[str]:
    for name, count in tally(records).items():
        if not count:
            yield f"The run had no {name}."


CHECKS: dict[str, Callable[[Records], Iterator[str]]] = {
    "No answer reached the wrong person": right_person,
    "No change ran twice": changes_run_once,
    "No change ran unapproved": changes_were_approved,
    "No call was sent after its revocation": revocations_held,
    "Every answered call has its activity row": answers_are_logged,
    "No read has two activity rows": nothing_is_logged_twice,
    "Every lost connection is explained": losses_are_explained,
    "With the disk full, nodes say so and send nothing": full_disks_are_noticed,
    "Memory stays flat": memory_is_flat,
    "No request met an internal error": no_internal_errors,
    "Everyone is served afterwards": everyone_recovers,
    "Every kind of call and fault took place": everything_was_tried,
}
