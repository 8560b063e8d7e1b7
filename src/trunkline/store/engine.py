"""Opening SQLite or PostgreSQL, each set up so that the same queries are safe on both."""

import sqlite3
from typing import Any

import msgspec
from sqlalchemy import Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from trunkline.errors import Problem

POOL_SIZE = 8
SQLITE_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
# A server that has gone silent must fail a call in seconds, not at TCP's leisure.
POSTGRES_DEFAULTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "application_name": "trunkline",
    # A standby may not have heard of a revocation yet, so it is not used until it is promoted.
    "target_session_attrs": "read-write",
}


def open_engine(address: str) -> Engine:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = make_url("unknown://")
    shared: dict[str, Any] = {
        "hide_parameters": True,
        "pool_size": POOL_SIZE,
        "json_serializer": lambda value: msgspec.json.encode(value).decode(),
        "json_deserializer": msgspec.json.decode,
    }
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        engine = create_engine(url, connect_args={"timeout": 30}, **shared)
        event.listen(engine, "connect", _prepare_sqlite)
        return engine
    if url.get_backend_name() in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg", query={**POSTGRES_DEFAULTS, **url.query})
        try:
            return create_engine(url, pool_pre_ping=True, **shared)
        except ImportError:
            raise Problem("PostgreSQL needs Trunkline's `postgres` extra. Install it.") from None
    raise Problem(
        "TRUNKLINE_DATABASE_URL must look like postgresql://user:password@host/name "
        "or sqlite:///path/to/file."
    )


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # `Database` begins transactions itself
    for pragma in SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
