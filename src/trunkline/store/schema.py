"""Helpers for declaring tables, and for querying them alike on both databases."""

import secrets
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    and_,
    func,
    or_,
    select,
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

IDS_AT_ONCE = 5000
BYTES_AT_ONCE = 4 << 20

Time = Double  # seconds since the epoch
Serial = BigInteger().with_variant(Integer(), "sqlite")  # SQLite autoincrements only INTEGER


MOST_WORDS = 8
LONGEST_WORD = 200


def all_tables() -> list[Table]:
    """Import the modules that declare tables, and return all tables in dependency order."""
    package = Path(__file__).parents[1]
    for path in (*package.rglob("*tables.py"), package / "settings.py"):
        import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    return metadata.sorted_tables


def new_id() -> str:
    return secrets.token_hex(10)


def reference(name: str, target: str, *, nullable: bool = False, **options: Any) -> Column[str]:
    """Return an indexed foreign key column that cascades on delete."""
    key = ForeignKey(target, ondelete="CASCADE")
    return Column(name, Text, key, nullable=nullable, index=True, **options)


def sealed(name: str, *, nullable: bool = False) -> Column[bytes]:
    """Return a column for values from `Vault.seal`, tagged so that key rotation finds it."""
    return Column(name, LargeBinary, nullable=nullable, info={"sealed": True})


def as_struct(row: Any, shape: type[T], **extra: Any) -> T:
    """Convert a row to a msgspec struct, ignoring columns that the struct has no field for."""
    return msgspec.convert(dict(zip(map(str, row._fields), row, strict=True), **extra), shape)


def in_chunks(values: Iterable[T]) -> Iterator[list[T]]:
    """Split the values for an `IN` clause, since both databases limit a statement's parameters."""
    rest = iter(values)
    while chunk := list(islice(rest, IDS_AT_ONCE)):
        yield chunk


def rows_at_once(connection: Connection, table: Table, most: int) -> int:
    """Return how many of a table's rows to handle together, so that they fit in a few megabytes."""
    blobs = [column for column in table.columns if isinstance(column.type, LargeBinary)]
    largest = sum(connection.scalar(select(func.max(func.length(blob)))) or 0 for blob in blobs)
    return max(1, min(most, BYTES_AT_ONCE // (largest + 1)))


def has_words(text: str, *columns: ColumnElement[Any]) -> ColumnElement[bool]:
    """Match rows in which each word of a search is in one of the columns."""
    words = text.split()[:MOST_WORDS]
    return and_(true(), *(_has(word[:LONGEST_WORD], columns) for word in words))


def _has(word: str, columns: tuple[ColumnElement[Any], ...]) -> ColumnElement[bool]:
    # SQLite folds the case of ASCII letters only, so "élodie" must also be tried as "Élodie".
    spellings = {word} if word.isascii() else {word, word.lower(), word.title(), word.upper()}
    return or_(*(each.icontains(one, autoescape=True) for each in columns for one in spellings))
