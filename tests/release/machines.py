"""Scenes for what acts without a person: signing keys, registered clients and the like."""

from trunkline.gateway import client_governance
from trunkline.identity import signing


async def credentials(stage):
    await stage.db.write(signing.rotate)
    await stage.db.write(
        client_governance.register, "Copilot", ["https://copilot.example.com/"], confidential=True
    )
