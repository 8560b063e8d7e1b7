"""Every table of the first release."""

from trunkline.store.migrations.baseline import (
    apps,
    assistant,
    automations,
    broker,
    channels,
    connections,
    connectors,
    gateway,
    people,
    provisioning,
    store,
)

revision = "0001"
down_revision = None


def upgrade() -> None:
    store.create()
    people.create()
    connectors.create()
    connections.create()
    broker.create()
    assistant.create()
    automations.create()
    apps.create()
    provisioning.create()
    channels.create()
    gateway.create()
