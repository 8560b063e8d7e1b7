"""Read a posted form, merge it with what was saved meanwhile, and render it again after an error.

A browser posts every field, so a page left open would write its old values over newer ones. To
prevent that, a form whose fields were given saved values carries them in `_shown`. Before its
handler runs, its page is rendered again to learn what is saved now, and `merge` does a three-way
merge. A form gets this by using the `ui` field macros.

The merge runs just before the handler's transaction, not inside it. So a handler that edits shared
state writes `only_touched` fields, or compares with `merged_with` in its transaction.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from starlette.datastructures import FormData, UploadFile

from trunkline.errors import Problem

SHOWN = "_shown"
Values = dict[str, list[str]]
# Error messages name a setting by its key in a setup file. These settings also appear in errors on
# pages that lack their field, so their labels are listed here.
SETTING_LABELS = {
    "public_url": "Public address",
    "internal_hosts": "Internal hosts",
    "custom_connectors": "Who may add a custom connector",
}


def with_labels(message: str, labels: Mapping[str, str] = SETTING_LABELS) -> str:
    """Replace the internal names in an error with the labels that pages give them."""
    return re.sub(
        r"(?<![^\s(])\w+(?![^\s).,])",
        lambda word: f"“{labels[word[0]]}”" if word[0] in labels else word[0],
        message,
    )


class EditConflict(Problem):
    """What the user entered cannot safely be combined with what was saved meanwhile."""


class Form:
    """The fields of a posted form. A field that is absent reads as empty."""

    def __init__(self, data: FormData | None = None, untouched: frozenset[str] = frozenset()):
        self.data = data or FormData()
        self._untouched = untouched
        self.merged_with: Values | None = None  # the saved values that `merge` saw

    def __contains__(self, name: str) -> bool:
        return name in self.data

    def touched(self, name: str) -> bool:
        """Return whether the user changed this field. Without `_shown`, every field counts."""
        return name not in self._untouched

    def only_touched(self, **values: Any) -> dict[str, Any]:
        """Return only the values whose fields the user changed, for a partial update."""
        return {name: value for name, value in values.items() if self.touched(name)}

    def all(self, name: str) -> list[str]:
        """Return every value of a repeated field, such as a group of checkboxes."""
        return [value for value in self.data.getlist(name) if isinstance(value, str)]

    def raw(self, name: str) -> str:
        """Return the value exactly as typed, as a password needs."""
        return next(iter(self.all(name)), "")

    def text(self, name: str) -> str:
        return self.raw(name).replace("\r\n", "\n").strip()

    def group(self, prefix: str) -> dict[str, Any]:
        """Return the text of each field that is named `<prefix>.<key>`, by its key."""
        names = (name for name in self.data if name.startswith(f"{prefix}."))
        return {name.removeprefix(f"{prefix}."): self.text(name) for name in names}

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.text(name).splitlines() if line.strip()]

    def words(self, name: str) -> list[str]:
        """Split the value at commas, semicolons and white space."""
        return re.findall(r"[^\s,;]+", self.text(name))

    def pairs(self, field: str, separator: str) -> dict[str, str]:
        """Read lines such as `Name: value`."""
        pairs = {}
        for number, line in enumerate(self.lines(field), 1):
            name, found, value = (part.strip() for part in line.partition(separator))
            if not (name and found):
                raise Problem(
                    f"Line {number} needs a name, “{separator}” and a value.", field=field
                )
            if name in pairs:
                raise Problem(f"Line {number} repeats the name of an earlier line.", field=field)
            pairs[name] = value
        return pairs

    def flag(self, name: str) -> bool:
        return self.text(name).lower() not in ("", "0", "false", "off")

    def integer(self, name: str) -> int:
        if not re.fullmatch(r"-?[0-9]{1,15}", self.text(name)):
            raise Problem("Enter a whole number, in digits only.", field=name)
        return int(self.text(name))

    def choice(self, name: str, *allowed: str) -> str:
        if self.text(name) not in allowed:
            raise Problem(f"Choose one of: {', '.join(allowed)}.", field=name)
        return self.text(name)

    def file(self, name: str) -> UploadFile | None:
        upload = self.data.get(name)
        return upload if isinstance(upload, UploadFile) and upload.filename else None


@dataclass
class Rendered:
    """The fields of one rendered form, and the saved values that it was given."""

    labels: dict[str, str] = field(default_factory=dict)  # of every field, in the page's order
    saved: Values = field(default_factory=dict)
    shown: Values = field(default_factory=dict)  # `saved`, as a browser would post it back
    checkboxes: set[str] = field(default_factory=set)
    secrets: set[str] = field(default_factory=set)
    selectors: set[str] = field(default_factory=set)  # fields that show or hide later ones

    def encoded(self) -> str:
        return msgspec.json.encode(self.shown).decode() if self.shown else ""


def merge(posted: Form, current: Rendered) -> tuple[Form, EditConflict | None]:
    """Combine the user's edits with what is saved now. Checkboxes are merged one by one.

    The merged form's `_shown` holds the current values, so once the user has been shown a conflict,
    saving again succeeds.
    """
    try:
        shown = msgspec.json.decode(posted.raw(SHOWN), type=Values)
    except msgspec.MsgspecError:
        raise Problem("This form is damaged, so nothing was saved. Reload the page.") from None
    merged: Values = {SHOWN: [current.encoded()]}
    touched = {name for name in current.labels if name not in current.saved and posted.raw(name)}
    for name, saved in current.saved.items():
        before, sent = shown.get(name, []), posted.all(name)
        if name in current.checkboxes:
            added = [value for value in sent if value not in before and value not in saved]
            merged[name] = [value for value in saved if value in sent or value not in before]
            merged[name] += added
            if set(sent) != set(before):
                touched.add(name)
        elif sent and _trimmed(sent) != _trimmed(before):
            touched.add(name)
        else:
            merged[name] = saved
    kept = [(name, value) for name, value in posted.data.multi_items() if name not in merged]
    kept += [(name, value) for name, values in merged.items() for value in values]
    form = Form(FormData(kept), untouched=frozenset(current.saved.keys() - touched))
    form.merged_with = current.shown
    changed = [name for name, now in current.shown.items() if set(now) != set(shown.get(name, []))]
    return form, _conflict(form, current, touched, changed)


def _conflict(
    form: Form, current: Rendered, touched: set[str], changed: list[str]
) -> EditConflict | None:
    """Return a conflict if the user must see someone else's edit before saving.

    `touched` names the fields that the user edited. `changed` names those whose saved value has
    changed since the page was opened.
    """
    order = list(current.labels)

    def clashes(name: str) -> bool:
        if name in touched and _trimmed(form.all(name)) == _trimmed(current.shown[name]):
            return False
        if name in touched and name not in current.checkboxes:
            return True
        if name in current.selectors and touched.intersection(order[order.index(name) + 1 :]):
            return True
        # A typed secret conflicts with any changed text or select field: the secret was meant for
        # the URL that the page showed, and must not be sent to a newer URL.
        return name not in current.checkboxes and bool(touched & current.secrets)

    if not (names := list(filter(clashes, changed))):
        return None
    now = "; ".join(
        f"{current.labels[name]} is now “{' '.join(current.shown[name])[:200]}”" for name in names
    )
    again = "Enter the secret and save again" if touched & current.secrets else "Save again"
    return EditConflict(
        f"Nothing was saved, because this changed after you opened the page: {now}. "
        f"{again} if the form is as you want it."
    )


def _trimmed(values: list[str]) -> list[str]:
    return [re.sub(r"\r\n?", "\n", value).strip() for value in values]


@dataclass(frozen=True)
class Failure:
    """A posted form, and the problem that stopped it from being saved."""

    form: Form
    problem: Problem


@dataclass(frozen=True)
class Field:
    """One input, as a `ui` macro renders it.

    `typed` holds the posted values when the form is shown again after an error, and is otherwise
    None.
    """

    name: str
    id: str
    typed: list[str] | None
    error: str | None
    form: Rendered

    def holds(self, saved: object, *, one_line: bool = False) -> None:
        """Record the saved value. A browser drops the line ends from a one-line input."""
        text = "" if saved is None else str(saved)
        self.form.saved[self.name] = [text]
        self.form.shown[self.name] = [re.sub(r"[\r\n]", "", text) if one_line else text]

    def holds_option(self, saved: object, options: list[tuple[object, ...]]) -> None:
        """Record a select's saved value. If no option has it, a browser shows the first option."""
        self.holds(saved)
        offered = [str(option[0]) for option in options]
        if self.form.saved[self.name][0] not in offered:
            self.form.saved[self.name] = self.form.shown[self.name] = offered[:1]

    def holds_tick(self, value: object, ticked: object) -> None:
        """Record the saved state of one checkbox among those of this name."""
        self.form.checkboxes.add(self.name)
        values = self.form.shown[self.name] = self.form.saved.setdefault(self.name, [])
        if ticked:
            values.append(str(value))

    def value(self, saved: object) -> str:
        if self.typed:
            return self.typed[0]
        return "" if saved is None or saved is msgspec.UNSET else str(saved)

    def checked(self, value: object, saved: object) -> bool:
        return bool(saved) if self.typed is None else str(value) in self.typed


class Forms:
    """Tracks the forms and fields of a page while its template renders.

    It records their saved values for `merge`. It also shows a failure exactly once: at its field,
    or else at the top of its form, or else at the top of the page.
    """

    def __init__(self, failure: Failure | None = None) -> None:
        self.failure = failure
        self._unshown = failure.problem if failure else None
        self._typed: Form | None = None
        self._shows_typed = True
        self._ids: Counter[str] = Counter()
        self._open = Rendered()
        self.rendered: dict[str, Rendered] = {}

    def enter(self, name: str, *, shows_typed: bool = True) -> None:
        """Begin a form. Unless `shows_typed`, it shows the saved values even after an error."""
        self._shows_typed = shows_typed
        self._open = self.rendered[name] = Rendered()
        if self.failure and self.failure.form.raw("_form") == name:
            self._typed = self.failure.form

    def shown(self) -> str:
        """Return the value for the `_shown` field. After an error, the posted value is kept."""
        return self._open.encoded() if self._typed is None else self._typed.raw(SHOWN)

    def leave(self, body: str, *, has_room: bool) -> str | None:
        """End the current form, and return its error if no field has shown it.

        An inline form has no room for an error (`has_room`), so the page shows it instead.
        """
        self._open.selectors.update(re.findall(r'data-show-when="(\w+)=', body))
        self._open = Rendered()
        failed, self._typed = self._typed is not None, None
        return self.unshown_error() if failed and has_room else None

    def field(
        self, name: str, id: str | None = None, label: str = "", *, secret: bool = False
    ) -> Field:
        self._open.labels.setdefault(name, label or name)
        if secret:
            self._open.secrets.add(name)
        id = id or self.new_id(f"field-{name}")
        if self._typed is None:
            return Field(name, id, None, None, self._open)
        at_fault = self._unshown is not None and self._unshown.field == name
        error = self.unshown_error() if at_fault else None
        if error and label and "_" in name:
            error = with_labels(error, {name: label})
        return Field(
            name, id, self._typed.all(name) if self._shows_typed else None, error, self._open
        )

    def unshown_error(self) -> str | None:
        """Return the failure's message the first time that this is called, and then None."""
        problem, self._unshown = self._unshown, None
        return with_labels(problem.message) if problem else None

    def new_id(self, stem: str) -> str:
        stem = re.sub(r"[^\w-]", "-", stem)
        self._ids[stem] += 1
        return stem if self._ids[stem] == 1 else f"{stem}--{self._ids[stem]}"
