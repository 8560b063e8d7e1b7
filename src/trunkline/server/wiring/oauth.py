"""Signing in to providers, and revoking at them."""

from functools import partial

from trunkline.clock import HOUR
from trunkline.connections.oauth import revocation, waiting
from trunkline.server.node import Node


def wire(node: Node) -> None:
    core, worker = node.core, node.core.worker
    revoke = partial(revocation.run, core.db, core.settings, core.egress)
    worker.handle(revocation.REVOKE, revoke, attempts=revocation.ATTEMPTS)
    worker.every(HOUR, "oauth.sweep", partial(core.db.write, waiting.delete_expired))
