"""Keeps an uploaded file, sealed, between its preview and its import."""

from sqlalchemy import select

from trunkline.errors import NotFound
from trunkline.provisioning.importing.copying import Source
from trunkline.provisioning.tables import import_uploads as uploads
from trunkline.store import Tx

LIFETIME = 3600


def keep(tx: Tx, person_id: str, upload_id: str, source: Source) -> None:
    forget_old(tx)
    sealed = tx.vault.seal(uploads.c.source, upload_id, source)
    tx.upsert(uploads, id=upload_id, person_id=person_id, source=sealed, created_at=tx.now)


def get(tx: Tx, person_id: str, upload_id: str) -> Source:
    theirs = select(uploads.c.source).filter_by(id=upload_id, person_id=person_id)
    if sealed := tx.scalar(theirs.where(uploads.c.created_at > tx.now - LIFETIME)):
        return tx.vault.open(uploads.c.source, upload_id, sealed, Source)
    raise NotFound("This preview has been imported, or is over an hour old. Choose the file again.")


def forget(tx: Tx, person_id: str, upload_id: str) -> None:
    tx.execute(uploads.delete().filter_by(id=upload_id, person_id=person_id))


def forget_old(tx: Tx) -> None:
    tx.execute(uploads.delete().where(uploads.c.created_at <= tx.now - LIFETIME))
