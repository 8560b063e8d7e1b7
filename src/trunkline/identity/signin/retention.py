"""Clears away sessions, links and counts of guesses that have run out."""

from trunkline.identity.signin_tables import browser_sessions, password_guesses, sign_in_links
from trunkline.store import Tx


def delete_expired(tx: Tx) -> None:
    for table in (browser_sessions, sign_in_links, password_guesses):
        tx.execute(table.delete().where(table.c.expires_at < tx.now))
