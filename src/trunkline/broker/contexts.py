"""What is forgotten when a conversation or a client ends."""

from trunkline.broker import pending, private_content
from trunkline.store import Tx


def end(tx: Tx, person_id: str, context: str) -> None:
    """The same context may come back, as a client does when it signs in again."""
    pending.cancel_all(tx, person_id, context)
    private_content.clear(tx, person_id, context)
    private_content.set_waived(tx, person_id, context, False)
