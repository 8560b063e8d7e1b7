"""Short ways to set the scene, through the same code that the interfaces use."""

from urllib.parse import urlsplit

import msgspec
from sqlalchemy import select

from trunkline import settings
from trunkline.activity.tables import activity
from trunkline.calls import Call
from trunkline.connectors import Draft, grants, preferences, review, rules
from trunkline.connectors.tool_rules import ToolChange
from trunkline.identity import Caller, Role, accounts, tokens
from trunkline.policy import Surface, Trust


class World:
    def __init__(self, core):
        self.core, self.db = core, core.db

    async def settings(self, **changes):
        await self.db.write(settings.update, changes)

    async def allow(self, *urls):
        """Lists these loopback servers in `internal_hosts`."""
        listed = (await self.db.read(settings.read)).internal_hosts
        await self.settings(internal_hosts=[*listed, *(urlsplit(url).netloc for url in urls)])

    async def person(self, name="ben", *, admin=False):
        email, role = f"{name}@example.com", Role.ADMIN if admin else Role.MEMBER
        known = await self.db.read(accounts.find, email)
        return known or await self.db.write(accounts.add, email, name=name.title(), role=role)

    async def connector(self, connector_id, url, *, everyone=True, on=(), **fields):
        """`fields` are those of a setup file's connector, and `on` names tools to turn on."""
        await self.allow(url)
        draft = msgspec.convert({"id": connector_id, "url": url, **fields}, Draft)
        connector = await self.core.setup.add(draft)
        await self.grant(connector_id, everyone=everyone)
        for name in on:
            await self.tool(connector_id, name, enabled=True)
        return connector

    async def edit(self, connector_id, **fields):
        return await self.core.setup.edit(connector_id, msgspec.convert(fields, Draft))

    async def grant(self, connector_id, *people, everyone=False, teams=()):
        ids = frozenset(person.id for person in people)
        wanted = grants.Grants(everyone=everyone, people=ids, teams=frozenset(teams))
        await self.db.write(grants.replace, connector_id, wanted)

    async def tool(self, connector_id, name, **change):
        await self.db.write(review.change_or_preset, connector_id, name, ToolChange(**change))

    async def rules(self, connector_id, *written):
        """Each rule is a mapping, as in a setup file."""

        def save(tx):
            entries = msgspec.convert(written, list[rules.RuleEntry])
            rules.replace_all(tx, connector_id, [rules.checked(tx, entry) for entry in entries])

        await self.db.write(save)

    async def prefer(self, person, connector_id, **choices):
        await self.db.write(preferences.update, person.id, connector_id, **choices)

    async def trust(self, person, connector_id, tool):
        """Lets this tool make changes for this person without asking."""
        await self.tool(connector_id, tool, enabled=True, ask_first=False)
        await self.prefer(person, connector_id, changes=Trust.TRUSTED)

    async def token(self, person, name="Test client", **options):
        return await self.db.write(tokens.create, person.id, name, **options)

    def caller(self, person, surface=Surface.AGENT, client_id="client", **options):
        return Caller(
            person_id=person.id,
            surface=surface,
            client_id=client_id,
            client_name="Test client",
            **options,
        )

    async def call(self, who, name, arguments=None, **options):
        """`who` is a person or a caller."""
        caller = who if isinstance(who, Caller) else self.caller(who)
        return await self.core.pipeline.call(caller, Call(name, arguments or {}, **options))

    async def activity(self):
        return await self.db.read(lambda tx: tx.all(select(activity).order_by("id")))
