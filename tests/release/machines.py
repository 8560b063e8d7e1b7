"""Scenes for what acts without a person: signing keys, registered clients and the like."""

from tests.support.provider_sign_in import sign_in_with
from trunkline.audit_stream import streams
from trunkline.gateway import client_governance
from trunkline.identity import service_accounts, signing, tokens


async def credentials(stage):
    await stage.db.write(signing.rotate)
    await stage.db.write(
        client_governance.register, "Copilot", ["https://copilot.example.com/"], confidential=True
    )
    collector = streams.Collector(format=streams.Format.WEBHOOK, url="https://logs.example.com/")
    await stage.db.write(streams.add, "siem", collector)
    bot = await stage.db.write(service_accounts.add, "triage-bot", stage.ana.email)
    await stage.db.write(tokens.create, bot.id, "Nightly", only=("desk__echo",))
    await sign_in_with(stage.db, stage.ana, access_token="from the provider")
