"""Prepare a PATCH for `scim2-server`: fix Entra's departures from RFC 7644, and list its members.

A body that is not understood here passes unchanged, and `scim2-server` judges it.
"""

import re

import msgspec

from trunkline.protocol import Json

MOST_NAMED = 1000
ONE_MEMBER = re.compile(r'members\[value eq "(\w+)"\]', re.IGNORECASE)
_MALFORMED = (msgspec.DecodeError, RecursionError, AttributeError, KeyError, TypeError)


def prepare(body: bytes) -> tuple[bytes, set[str] | None]:
    """Return the fixed body and the ids of the members it affects, or None if it may affect any.

    Providers fill a group a few members at a time, so loading every member for each PATCH would
    take quadratic time.
    """
    try:
        patch = msgspec.json.decode(body)
        for operation in patch["Operations"]:
            _mend(operation)
        return msgspec.json.encode(patch), _members_named(patch["Operations"])
    except _MALFORMED:
        return body, None


def _mend(operation: Json) -> None:
    path, value = (operation.get("path") or "").lower(), operation.get("value")
    if path == "members" and isinstance(value, list):
        # A removal must match in every attribute that it gives, and Entra gives `"$ref": null`.
        operation["value"] = [{"value": member["value"]} for member in value]
    elif path.endswith(":manager") and isinstance(value, str):
        operation["value"] = {"value": value}


def _members_named(operations: list[Json]) -> set[str] | None:
    named: set[str] = set()
    for operation in operations:
        verb, path = operation["op"].lower(), operation.get("path") or ""
        if verb == "remove" and (one := ONE_MEMBER.fullmatch(path)):
            named.add(one[1].lower())
        elif verb in ("add", "remove") and path == "members" and operation.get("value"):
            named.update(str(member["value"]).lower() for member in operation["value"])
        else:
            return None
    return named if len(named) <= MOST_NAMED else None
