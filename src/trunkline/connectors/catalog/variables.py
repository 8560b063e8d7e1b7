"""Variables in a catalog entry's addresses and headers, such as a tenant or an account.

A template names them in braces. Their values are checked strictly, so that none can move an address
to a host or path that the entry did not intend.
"""

import re
from collections.abc import Mapping

import msgspec

from trunkline.errors import Problem

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
LONGEST_VALUE = 200
_NAME = r"[\w$][\w$.-]*"


class Variable(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    label: str
    help: str = ""
    default: str = ""
    choices: tuple[str, ...] = ()
    pattern: str | None = None
    """Set for a host or a part of one: a regular expression for the value, in lower case."""
    optional: bool = False
    """A header that uses an empty variable is left out."""

    def cleaned(self, name: str, typed: str, template: str) -> str:
        """Return a value as it goes into `template`, or raise a `Problem` at its field."""
        value, field = typed.strip() or self.default, f"variables.{name}"
        if not value:
            if self.optional:
                return ""
            raise Problem(f"{self.label} ({name}) is needed. {self.help}".strip(), field=field)
        if self.choices:
            if value.lower() not in self.choices:
                raise Problem(f"Choose one of: {', '.join(self.choices)}.", field=field)
            return value.lower()
        if self.pattern:
            value = _host_part(value, name, template)
        if len(value) > LONGEST_VALUE or not re.fullmatch(self.pattern or _NAME, value, re.ASCII):
            advice = self.help or "Use letters, digits, hyphens and underscores."
            raise Problem(f"{self.label} cannot be {typed.strip()[:60]!r}. {advice}", field=field)
        return value


def checked(
    variables: Mapping[str, Variable], given: Mapping[str, str], url: str
) -> dict[str, str]:
    """Return a clean value for each variable of the entry whose address is `url`."""
    for name in sorted(given.keys() - variables.keys()):
        known = f"It has: {', '.join(variables)}." if variables else "It has none."
        raise Problem(f"This entry has no variable {name[:60]}. {known}", field="variables")
    return {name: each.cleaned(name, given.get(name, ""), url) for name, each in variables.items()}


def fill(template: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda found: values[found[1]], template)


def origin_pattern(template: str, variables: Mapping[str, Variable]) -> str:
    """Return a regular expression for every origin that a URL template can produce."""
    parts = PLACEHOLDER.split("/".join(template.split("/")[:3]))
    return "".join(
        f"(?:{variables[part].pattern})" if n % 2 else re.escape(part)
        for n, part in enumerate(parts)
    )


def _host_part(typed: str, name: str, template: str) -> str:
    """Extract a variable's value from a pasted URL or host.

    Underscores become hyphens, as providers write them when an id is part of a host name.
    """
    host = typed.lower().split("://")[-1].partition("/")[0].replace("_", "-")
    before, found, after = template.split("/")[2].partition(f"{{{name}}}")
    return host.removeprefix(before).removesuffix(after) if found else host
