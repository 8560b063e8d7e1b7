"""MERGED (rewrite this docstring)

What every package's tables are made from.
What a search box means, as a condition on text columns.
"""

import secrets
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    and_,
    or_,
    true,
)

T = TypeVar("T")

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "fk": "%(table_name)s_%(column_0_N_name)s_fk",
        "uq": "%(table_name)s_%(column_0_N_name)s_uq",
        "ix": "%(table_name)s_%(column_0_N_name)s_ix",
    }
)

Time = Double  # seconds since the epoch
Serial = BigInteger().with_variant(Integer(), "sqlite")  # SQLite counts up only in an INTEGER


def all_tables() -> list[Table]:
    """Import the modules that declare tables, and return all tables in dependency order."""
    package = Path(__file__).parents[1]
    for path in (*package.rglob("*tables.py"), package / "settings.py"):
        import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    return metadata.sorted_tables


def new_id() -> str:
    return secrets.token_hex(10)


def reference(name: str, target: str, *, nullable: bool = False, **options: Any) -> Column[str]:
    """An indexed foreign key whose row is deleted with the row that it points to."""
    key = ForeignKey(target, ondelete="CASCADE")
    return Column(name, Text, key, nullable=nullable, index=True, **options)


def sealed(name: str, *, nullable: bool = False) -> Column[bytes]:
    """A column of values from `Vault.seal`, marked so that key rotation finds it."""
    return Column(name, LargeBinary, nullable=nullable, info={"sealed": True})


def as_struct(row: Any, shape: type[T], **extra: Any) -> T:
    """A row as a msgspec struct, from the columns that the struct has fields for."""
    return msgspec.convert(dict(zip(map(str, row._fields), row, strict=True), **extra), shape)


MOST_WORDS = 8
LONGEST_WORD = 200


def has_words(text: str, *columns: ColumnElement[Any]) -> ColumnElement[bool]:
    """Each word of `text` is in one of the columns. With no words, every row matches."""
    words = text.split()[:MOST_WORDS]
    return and_(true(), *(_has(word[:LONGEST_WORD], columns) for word in words))


def _has(word: str, columns: tuple[ColumnElement[Any], ...]) -> ColumnElement[bool]:
    # SQLite folds the case of ASCII letters only, so "élodie" must also be tried as "Élodie".
    spellings = {word} if word.isascii() else {word, word.lower(), word.title(), word.upper()}
    return or_(*(each.icontains(one, autoescape=True) for each in columns for one in spellings))
