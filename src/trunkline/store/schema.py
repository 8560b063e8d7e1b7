"""What every package's tables are made from."""

import secrets
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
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
    """Every package's tables, each of which is declared in a file named `*tables.py`."""
    package = Path(__file__).parents[1]
    for path in package.rglob("*tables.py"):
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
