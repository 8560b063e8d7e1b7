"""Trunkline's own OAuth server, for MCP clients."""

from functools import partial

from trunkline.clock import HOUR
from trunkline.gateway.authorization import consents, registrations
from trunkline.gateway.authorization.endpoints import Endpoints
from trunkline.server.node import Node
from trunkline.store import Tx


def wire(node: Node) -> None:
    core = node.core
    node.doors["oauth"] = node.doors[".well-known"] = Endpoints(core)
    core.worker.every(HOUR, "authorization.retention", partial(core.db.write, _delete_expired))


def _delete_expired(tx: Tx) -> None:
    consents.delete_expired(tx)
    registrations.delete_expired(tx)
