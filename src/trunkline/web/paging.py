"""Which slice of a long list to show."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Paging:
    number: int
    size: int

    @classmethod
    def parse(cls, number: str, size: int) -> "Paging":
        return cls(int(number) if re.fullmatch(r"[1-9][0-9]{0,6}", number) else 1, size)

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size
