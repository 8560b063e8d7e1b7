"""Reading a posted form, and showing it again with its error."""

import re
from collections import Counter
from dataclasses import dataclass

from starlette.datastructures import FormData, UploadFile

from trunkline.errors import Problem


class Form:
    """What was posted. A field that is absent reads as empty."""

    def __init__(self, data: FormData | None = None) -> None:
        self.data = data or FormData()

    def __contains__(self, name: str) -> bool:
        return name in self.data

    def all(self, name: str) -> list[str]:
        """Every value of a repeated field, such as ticked boxes."""
        return [value for value in self.data.getlist(name) if isinstance(value, str)]

    def raw(self, name: str) -> str:
        """Exactly as typed, for passwords."""
        return next(iter(self.all(name)), "")

    def text(self, name: str) -> str:
        return self.raw(name).replace("\r\n", "\n").strip()

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.text(name).splitlines() if line.strip()]

    def words(self, name: str) -> list[str]:
        """A list typed with commas, semicolons, spaces or line ends between its items."""
        return re.findall(r"[^\s,;]+", self.text(name))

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


@dataclass(frozen=True)
class Failure:
    form: Form
    problem: Problem


@dataclass(frozen=True)
class Field:
    """One input as it is to be drawn. `typed` is None unless its form has just failed."""

    name: str
    id: str
    typed: list[str] | None
    error: str | None

    def value(self, saved: object) -> str:
        if self.typed:
            return self.typed[0]
        return "" if saved is None else str(saved)

    def checked(self, value: object, saved: object) -> bool:
        return bool(saved) if self.typed is None else str(value) in self.typed


class Forms:
    """Follows a page's forms as they are drawn, so that a failure is shown once, where it belongs:
    at its field, or else at the top of its form, or else at the top of the page.
    """

    def __init__(self, failure: Failure | None = None) -> None:
        self.failure = failure
        self._unshown = failure.problem if failure else None
        self._typed: Form | None = None
        self._ids: Counter[str] = Counter()

    def enter(self, name: str) -> None:
        if self.failure and self.failure.form.raw("_form") == name:
            self._typed = self.failure.form

    def leave(self, *, has_room: bool) -> str | None:
        failed, self._typed = self._typed is not None, None
        return self.unshown_error() if failed and has_room else None

    def field(self, name: str, id: str | None = None) -> Field:
        id = id or self.new_id(f"field-{name}")
        if self._typed is None:
            return Field(name, id, None, None)
        at_fault = self._unshown is not None and self._unshown.field == name
        return Field(name, id, self._typed.all(name), self.unshown_error() if at_fault else None)

    def unshown_error(self) -> str | None:
        problem, self._unshown = self._unshown, None
        return problem.message if problem else None

    def new_id(self, stem: str) -> str:
        stem = re.sub(r"[^\w-]", "-", stem)
        self._ids[stem] += 1
        return stem if self._ids[stem] == 1 else f"{stem}--{self._ids[stem]}"
