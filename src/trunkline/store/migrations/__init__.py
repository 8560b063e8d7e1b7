"""Brings a database up to this version, once, however many nodes start together."""

from pathlib import Path

from sqlalchemy import inspect, select, text

from trunkline.errors import Problem
from trunkline.store.tables import key_check, revisions
from trunkline.store.transaction import Tx

FOLDER = Path(__file__).parent


def prepare(tx: Tx) -> None:
    """Migrates, and stops at a secret key that is not this database's."""
    tx.lock("migrations")
    _migrate(tx)
    tx.insert_new(revisions, scope="", number=0)
    tx.insert_new(key_check, id="key", proof=tx.vault.seal(key_check.c.proof, "key", True))
    tx.vault.open(key_check.c.proof, "key", tx.scalar(select(key_check.c.proof)), bool)


def _migrate(tx: Tx) -> None:
    # A file's name starts with its revision, so the usual start need not import Alembic.
    known = sorted(path.name.partition("_")[0] for path in FOLDER.glob("versions/[0-9]*.py"))
    current = None
    if inspect(tx.connection).has_table("alembic_version"):
        current = tx.scalar(text("SELECT version_num FROM alembic_version"))
    if current == known[-1]:
        return
    if current and current not in known:
        raise Problem("This database was last used by a newer Trunkline. Upgrade to open it.")

    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": tx.connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
