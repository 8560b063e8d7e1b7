"""Migrate a database to this version. Nodes that start together take turns, so it runs once."""

import os
from pathlib import Path

from sqlalchemy import inspect, select, text

from trunkline.errors import Problem
from trunkline.store.database import Tx
from trunkline.store.schema import new_id
from trunkline.store.tables import key_check, revision_stamps, revisions

FOLDER = Path(__file__).parent


def prepare(tx: Tx) -> None:
    """Migrate, seed the store's own rows, and raise if the secret key is not this database's."""
    tx.lock("migrations")
    migrate(tx)
    tx.insert_new(revisions, scope="", number=0)
    number = tx.scalar(select(revisions.c.number).filter_by(scope=""))
    tx.insert_new(revision_stamps, number=number, stamp=new_id())
    proof = key_check.c.proof
    tx.insert_new(key_check, id="key", proof=tx.vault.seal(proof, "key", os.urandom(32)))
    tx.vault.fingerprint_key = tx.vault.open(proof, "key", tx.scalar(select(proof)), bytes)


def revision(tx: Tx) -> str | None:
    if not inspect(tx.connection).has_table("alembic_version"):
        return None
    current: str | None = tx.scalar(text("SELECT version_num FROM alembic_version"))
    return current


def migrate(tx: Tx, target: str | None = None) -> None:
    # A file's name starts with its revision, so the usual start need not import Alembic.
    known = sorted(path.name.partition("_")[0] for path in FOLDER.glob("versions/[0-9]*.py"))
    current, target = revision(tx), target or known[-1]
    if not {current or target, target} <= set(known):
        raise Problem("This data was last used by a newer Trunkline. Upgrade to open it.")
    if current == target:
        return

    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": tx.connection, "vault": tx.vault, "now": tx.now})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, target)
