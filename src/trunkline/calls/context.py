"""Load what one caller can access, and run the pipeline's resolve and authorize stages."""

from collections.abc import Sequence
from itertools import islice
from time import monotonic
from typing import NamedTuple, Self

from msgspec.structs import replace

from trunkline import policy
from trunkline.backends import Target
from trunkline.calls import allowances, taint
from trunkline.calls.arguments import ArgumentCheck
from trunkline.calls.call import (
    ACCOUNT_ARGUMENT,
    OTHER_READS,
    TOOLS_CALL,
    UNPROMPTED,
    Action,
    Call,
    Cause,
    Failed,
    Listener,
    NeedsConnection,
    Refused,
    Stop,
    source_of,
    stand_in,
)
from trunkline.calls.resource_answers import LISTS
from trunkline.calls.taint import ContextState
from trunkline.connections import AccountState, Connection, connections, credentials
from trunkline.connections.connections import connect_path
from trunkline.connectors import Connector, Tool, connectors, preferences, token_limits, tools
from trunkline.connectors.naming import readable_title
from trunkline.connectors.preferences import Preference
from trunkline.errors import NotFound
from trunkline.fairness import in_thread, is_large
from trunkline.identity import Caller, Person, accounts, provider, tokens
from trunkline.policy import (
    Access,
    ArgumentFacts,
    ConnectionState,
    PolicyInput,
    Reason,
    Verdict,
    addresses,
    rules,
)
from trunkline.policy.addresses import MOST_ADDRESSES, Address, Perimeter, normal_host
from trunkline.settings import Settings, current
from trunkline.store import Cache, Database, Tx

ANY_TOOL = stand_in("")
NO_ACCESS = Refused(Reason.NO_ACCESS, str(policy.NO_ACCESS))
DISCONNECTED = Refused(
    Cause.ACCOUNT_DISCONNECTED,
    "The account was disconnected while this call waited, so the call was not made. "
    "Do not use another account unless the person asks for that.",
)
NOT_A_READ = Refused(
    Cause.INVALID_ARGUMENTS, "This tool makes changes, and read_tool only reads. Use call_tool."
)
MOST_KEPT_ACTIONS = 32
# A context older than this is reloaded before tainting, as the person may have cleared the taint.
FRESH_SECONDS = 0.5
WHOLE_CONNECTOR_REASONS = (Reason.CONNECTOR_OFF, Reason.WRONG_SURFACE, Reason.SWITCHED_OFF)


class _Common(NamedTuple):
    connectors: dict[str, Connector]
    connections: dict[str, list[Connection]]


class _Own(NamedTuple):
    person: Person
    preferences: dict[str, Preference]
    connections: dict[str, list[Connection]]
    connectors: dict[str, Connector]


def _load_common(tx: Tx) -> _Common:
    return _Common(connectors.owned_by(tx, None), connections.of_person(tx, None))


def _load_own(tx: Tx, person_id: str) -> _Own:
    person = accounts.get(tx, person_id)
    return _Own(
        person,
        preferences.of_person(tx, person_id),
        connections.of_person(tx, person_id),
        connectors.owned_by(tx, person_id),
    )


class CallerContext:
    """A snapshot of one caller's access, taken when their request arrived.

    Get one from `Pipeline.open` or `Pipeline.authenticate`, and keep it for one request only.
    """

    __slots__ = (
        "_common",
        "_own",
        "_resolved",
        "_revision",
        "by_token",
        "cache",
        "caller",
        "listener",
        "loaded_at",
        "person",
        "revoked",
        "settings",
        "state",
    )

    def __init__(
        self,
        cache: Cache,
        caller: Caller,
        settings: Settings,
        common: _Common,
        own: _Own,
        state: ContextState,
        revision: int,
    ) -> None:
        self.cache, self._common, self._own, self._revision = cache, common, own, revision
        self._resolved: dict[object, Action] = {}
        self.loaded_at = monotonic()
        self.by_token = False  # whether the caller presented a bearer token
        self.listener: Listener | None = None  # set for a request from an MCP client
        self.revoked = False  # whether the token's client has lost its access since then
        self.caller, self.person = caller, own.person
        self.settings, self.state = settings, state

    @classmethod
    async def load(cls, cache: Cache, caller: Caller, settings: Settings) -> Self:
        person_id, revision = caller.person_id, cache.revision
        common = await cache.get(connectors.SCOPE, _load_common)
        own = await cache.get(accounts.scope(person_id), _load_own, person_id)
        if own.connectors:
            common = common._replace(
                connectors=connectors.merged(common.connectors, own.connectors)
            )
        state = await cache.get(allowances.SCOPE + person_id, taint.read, person_id, caller.context)
        return cls(cache, caller, settings, common, own, state, revision)

    def for_new_request(self) -> Self:
        """Copy this snapshot for a later request. Valid only if nothing has changed since."""
        loaded = self._common, self._own, self.state, self._revision
        copy = type(self)(self.cache, self.caller, self.settings, *loaded)
        copy.by_token, copy._resolved = self.by_token, self._resolved
        return copy

    async def fresh(self) -> Self:
        """Load the same caller again, seeing every change committed until now."""
        await self.cache.refresh()
        system = await current(self.cache)
        if self.cache.revision == self._revision and system is self.settings:
            now = self.for_new_request()
        else:
            now = await self.load(self.cache, self.caller, system)
        now.by_token, now.listener = self.by_token, self.listener
        now.revoked = self.by_token and not await tokens.has_any(self.cache, self.caller)
        return now

    def granted(self) -> list[Connector]:
        return [c for c in self._common.connectors.values() if self.access(c) is not Access.NONE]

    def connector(self, connector_id: str) -> Connector | None:
        """Return a connector, or None if it does not exist or is not granted to the caller."""
        found = self._common.connectors.get(connector_id)
        return found if found and self.access(found) is not Access.NONE else None

    def access(self, connector: Connector) -> Access:
        if self.revoked or self.caller.only_connector not in (None, connector.id):
            return Access.NONE
        if self.caller.only and token_limits.tools_of(self.caller.only, connector.id) == ():
            return Access.NONE
        return connector.access(self.person, self.caller.workspace_id)

    def accounts(self, connector: Connector) -> Sequence[Connection]:
        held = self._own.connections if connector.auth.per_person else self._common.connections
        return held.get(connector.id, ())

    def account_name(self, action: Action) -> str | None:
        """Return the display name of an action's account, or None for a sole, unnamed account."""
        name = action.connection.name if action.connection else None
        if name != connections.DEFAULT_LABEL:
            return name
        if len(self.accounts(action.connector)) < 2:
            return None
        return "Default account" if action.connection and action.connection.is_default else name

    def preference(self, connector: Connector) -> Preference:
        return self._own.preferences.get(connector.id, preferences.DEFAULT)

    def policy_input(
        self, connector: Connector, connection: Connection | None, *, of_tool: bool = True
    ) -> PolicyInput:
        """Gather the facts that policy needs about this caller, connector and account.

        Rules on arguments are left out unless the decision will be about a real tool.
        """
        state = ConnectionState.WORKING
        if connection is None and connector.auth.uses_connections:
            state = ConnectionState.MISSING
        elif connection and connection.state is not AccountState.WORKING:
            state = ConnectionState.BROKEN
        preference, sources = self.preference(connector), self.state.in_force
        only = self.caller.only if of_tool else None
        return PolicyInput(
            access=self.access(connector),
            connector_on=connector.enabled and self.settings.connectors_enabled,
            all_stopped=not self.settings.connectors_enabled,
            surface=self.caller.surface,
            surfaces=connector.surfaces,
            switched_on=preference.enabled,
            tools_switched_off=preference.tools_off,
            connection=state,
            read_only=self.caller.read_only,
            open_web=connector.open_web,
            tainted=bool(sources),
            holds_other_content=len(sources) > (source_of(connector, connection) in sources),
            reads=preference.reads,
            changes=preference.changes,
            only_tools=token_limits.tools_of(only, connector.id) if only else None,
            is_service_account=self.person.owner_id is not None,
            rules=connector.rules_for(self.person) if of_tool and connector.rules else (),
        )

    async def toolset(self, connector: Connector, connection: Connection | None) -> tools.Toolset:
        listing = connection.listing if connection else connector.listing
        return await tools.cached(self.cache, connector.id, listing) if listing else tools.EMPTY

    async def judge(
        self, connector: Connector, connection: Connection | None = None
    ) -> list[Action]:
        """Decide about each tool of one account, for showing which are usable and why not."""
        policy_input = self.policy_input(connector, connection)
        return [
            Action(
                connector, connection, tool, policy_input, policy.decide(policy_input, tool.rules)
            )
            for tool in (await self.toolset(connector, connection)).by_name.values()
        ]

    def judge_connector(self, connector: Connector, connection: Connection | None) -> Action:
        """Decide whether the connector can be used at all, by judging a placeholder read."""
        policy_input = self.policy_input(connector, connection, of_tool=False)
        decision = policy.decide(policy_input, ANY_TOOL.rules)
        return Action(connector, connection, ANY_TOOL, policy_input, decision)

    def judge_accounts(self, connector: Connector) -> list[Action]:
        """Run `judge_connector` for each of the person's accounts, or once if they have none."""
        return [self.judge_connector(connector, it) for it in self.accounts(connector) or (None,)]

    def refusal_for(self, connector_id: str) -> Refused | None:
        """Return the refusal, if this connector's earlier answers may no longer be delivered."""
        if (connector := self.connector(connector_id)) is None:
            return NO_ACCESS
        action = self.judge_connector(connector, None)
        return _refusal(action) if action.decision.reason in WHOLE_CONNECTOR_REASONS else None

    async def find(self, call: Call) -> Action | Refused:
        """Find the connector, account and tool that a call means, and decide about that tool."""
        connector = self._common.connectors.get(call.connector_id)
        if connector is None:
            return NO_ACCESS
        connection = None
        if connector.auth.uses_connections and (held := self.accounts(connector)):
            connection = _chosen_account(held, call)
            if connection is None:
                return self._which_account(connector, held, call)
        # Cache the action. Within one snapshot, the decision depends only on this key.
        key = (
            call.name,
            call.connector,
            call.method,
            self.caller.only_connector,
            connection and connection.id,
        )
        if (action := self._resolved.get(key)) is None:
            if (action := await self._find_tool(call, connector, connection)) is None:
                return NO_ACCESS
            if connection:
                action = replace(action, account_name=self.account_name(action))
            if action.decision.usable and len(self._resolved) < MOST_KEPT_ACTIONS:
                self._resolved[key] = action
        return action

    async def resolve(self, call: Call) -> Action | Refused:
        """Find a call's connector, account and tool, and add the arguments that would be sent."""
        if not isinstance(action := await self.find(call), Action):
            return action
        if call.must_read and action.changes and action.decision.usable:
            return NOT_A_READ
        arguments = call.arguments
        if action.connection and ACCOUNT_ARGUMENT in arguments:
            arguments = {key: value for key, value in arguments.items() if key != ACCOUNT_ARGUMENT}
        large = is_large(arguments)
        # Parse JSON-in-string arguments now, so that policy sees what will be sent.
        if action.check and action.check.plan:
            parse = action.check.parsed
            arguments = await in_thread(parse, arguments) if large else parse(arguments)
        return replace(action, arguments=arguments, is_large=large)

    async def _find_tool(
        self, call: Call, connector: Connector, connection: Connection | None
    ) -> Action | None:
        policy_input = self.policy_input(connector, connection, of_tool=call.method == TOOLS_CALL)
        tool: Tool | None
        if call.method != TOOLS_CALL:
            tool = OTHER_READS.get(call.method)
        elif policy_input.connection is ConnectionState.MISSING:
            # With no account connected, the tool list is unknown. Use a placeholder, so that policy
            # can answer "connect first".
            own_name = call.name.removeprefix(f"{connector.id}__")
            tool = stand_in(call.name, readable_title({"name": own_name}))
        else:
            toolset = await self.toolset(connector, connection)
            tool = toolset.find(call.name, exposed=not call.connector)
        decision = policy.decide(policy_input, tool.rules if tool else None)
        if tool is None or decision.reason is Reason.NO_ACCESS:
            return None
        check = tool.remembered(_argument_check) if decision.usable else None
        return Action(
            connector,
            connection,
            tool,
            policy_input,
            decision,
            call.method,
            check=check,
            rules=rules.for_tool(policy_input.rules, tool.rules.name),
        )

    def stopped(self, action: Action) -> Refused | NeedsConnection:
        """Build the outcome of an action that policy neither runs nor asks about."""
        refusal = _refusal(action)
        if action.decision.verdict is Verdict.CONNECT:
            return self.needs_connection(action, refusal.reason, refusal.message)
        return refusal

    def needs_connection(self, action: Action, reason: str, message: str) -> NeedsConnection:
        connector, connection = action.connector, action.connection
        connection_id, label = (connection.id, connection.label) if connection else (None, None)
        url = self.page(connect_path(connector.id, self.person.id, connection_id))
        if not (connector.auth.per_person or self.person.is_admin):
            url, message = None, f"An admin must sign in to {connector.name} for everyone."
        elif self.person.owner_id:
            message = f"This service account has no working token of its own for {connector.name}."
        elif len(self.accounts(connector)) > 1:
            message += f" That is the account “{label}”; the others may still work."
        return NeedsConnection(reason, message, connector.id, connector.name, url, label)

    def page(self, path: str) -> str | None:
        """Return the URL of one of our pages, or None for someone who cannot sign in to them."""
        return self.settings.public_url + path if self.person.can_sign_in else None

    def lacks_taint(self, action: Action) -> bool:
        """Tell whether this call's source is private and has not yet tainted the caller."""
        return action.connector.returns_private_content and action.source not in self.state.sources

    async def ensure_taint(self, db: Database, action: Action) -> None:
        """Taint the caller if the connector is private. Call this before passing on its output."""
        if action.connector.returns_private_content and action.method not in LISTS:
            now = self if monotonic() - self.loaded_at <= FRESH_SECONDS else await self.fresh()
            if now.lacks_taint(action):
                await db.write(self.add_taint, action)

    def add_taint(self, tx: Tx, action: Action) -> None:
        if action.connector.returns_private_content:
            taint.add(tx, self.person.id, self.caller.context, action.source, action.connector.name)

    def _which_account(
        self, connector: Connector, held: Sequence[Connection], call: Call
    ) -> Refused:
        action = self.judge_connector(connector, held[0])
        if action.decision.verdict is Verdict.REFUSE:
            return _refusal(action)
        labels = ", ".join(connection.label for connection in held)
        message = f"Set {ACCOUNT_ARGUMENT} to one of: {labels}."
        if call.account or call.arguments.get(ACCOUNT_ARGUMENT):
            message = (
                "No account has that label. It may have been disconnected or renamed, so ask the "
                f"person before you use another. Their accounts are: {labels}."
            )
        return Refused(Cause.INVALID_ARGUMENTS, message)


def _argument_check(tool: Tool) -> ArgumentCheck:
    return ArgumentCheck(tool.definition["inputSchema"], has_defaults=True)


def _refusal(action: Action) -> Refused:
    return Refused(action.decision.reason or Reason.NO_ACCESS, str(action.explanation))


def _chosen_account(held: Sequence[Connection], call: Call) -> Connection | None:
    """Pick the account that a call names.

    With no default among several, a tool call must name one: a guess could act as the wrong
    account.
    """
    label = call.account or call.arguments.get(ACCOUNT_ARGUMENT)
    if label is None:
        return connections.default_among(held) or (held[0] if call.method != TOOLS_CALL else None)
    return connections.labelled(held, str(label))


async def authorize(db: Database, context: CallerContext, action: Action) -> Action:
    """Decide on a call with its arguments. Raises `Stop` unless it may run or await approval."""
    if action.decision.usable:
        found, ruling = await in_thread(_examine, action) if action.is_large else _examine(action)
        if found or ruling.effect:
            outside = await _outside(db, context, action, found) if found else ()
            facts = ArgumentFacts(outside, ruling)
            decision = policy.decide(action.policy_input, action.tool.rules, facts)
            action = replace(action, facts=facts, decision=decision)
        if (
            context.state.allowances
            and action.asks
            and _is_allowed(context, action, db.clock.now())
        ):
            action = replace(action, decision=replace(policy.RUN, rule=action.decision.rule))
    if not action.decision.usable or (action.method in UNPROMPTED and action.asks):
        raise Stop(context.stopped(action), action)
    return action


async def authorize_again(
    db: Database, context: CallerContext, action: Action
) -> tuple[CallerContext, Action]:
    """Authorize a call under the grants and settings of this moment."""
    context, now = await _resolve_again(context, action)
    now = await authorize(db, context, now)
    _stop_if_changed(action, now)
    # Large arguments waited for a thread in `authorize`, so check access once more.
    if now.is_large:
        latest, bare = await _resolve_again(context, replace(now, arguments={}, asked_for=None))
        if not bare.decision.usable:
            raise Stop(latest.stopped(bare), bare)
        _stop_if_changed(action, bare)
    return context, now


async def _resolve_again(context: CallerContext, action: Action) -> tuple[CallerContext, Action]:
    try:
        context = await context.fresh()
    except NotFound:  # the person has been erased
        raise Stop(NO_ACCESS) from None
    call = action.call
    if (was := action.connection) and context.connector(action.connector.id):
        held = context.accounts(action.connector)
        if same := next((each for each in held if each.slot_id == was.slot_id), None):
            call = replace(call, account=same.label)  # it may have been renamed
        elif held:
            raise Stop(DISCONNECTED)
    now = await context.resolve(call)
    if not isinstance(now, Action):
        raise Stop(now)
    if action.asked_for is not None:
        now = now.edited(action.arguments, action.asked_for)
    return context, now


def _stop_if_changed(action: Action, now: Action) -> None:
    if (now.source, now.tool.hash) != (action.source, action.tool.hash):
        message = "The account or the tool changed while this call waited, so it was not made."
        raise Stop(Failed(Cause.UNAVAILABLE, f"{message} Call again."))


async def may_keep_session(cache: Cache, target: Target) -> bool:
    """Tell whether a person may still use their session with a server, as of this moment."""
    await cache.refresh()
    caller = Caller.looking(credentials.person_of(target))
    try:
        context = await CallerContext.load(cache, caller, await current(cache))
    except NotFound:
        return False
    if (connector := context.connector(target.connector_id)) is None:
        return False
    facts = context.policy_input(connector, None, of_tool=False)
    is_on = facts.connector_on and facts.switched_on
    return is_on and credentials.is_current(target, connector, context.accounts(connector))


def _is_allowed(context: CallerContext, action: Action, now: float) -> bool:
    """Tell whether an allowance covers a call that would otherwise ask."""
    terms = allowances.terms_of(action, context.state.in_force)
    return terms is not None and any(
        now < each.expires_at and each.terms.cover(terms) for each in context.state.allowances
    )


def _examine(action: Action) -> tuple[list[Address], rules.Ruling]:
    """Find the addresses in a tainted caller's arguments, and apply the admin's rules to them."""
    ruling = rules.apply(action.rules, action.arguments) if action.rules else rules.NO_RULING
    if not action.policy_input.tainted:
        return [], ruling
    if action.changes:
        return addresses.addresses_in_change(action.arguments), ruling
    return addresses.addresses_to_fetch(action.tool.rules.name, action.arguments), ruling


async def _outside(
    db: Database, context: CallerContext, action: Action, found: list[Address]
) -> tuple[str, ...]:
    """Return the addresses that are outside the company.

    Company domains, internal hosts, the connector's own hosts and the email addresses of active
    people all count as inside.
    """
    settings = context.settings
    sign_in = await context.cache.get(provider.saved.scope, provider.saved.read)
    perimeter = Perimeter(
        domains=frozenset((*settings.company_domains, *(sign_in.domains if sign_in else ()))),
        hosts=action.connector.service_hosts.union(map(normal_host, settings.internal_hosts)),
    )
    outside = (
        await in_thread(perimeter.outside, found) if action.is_large else perimeter.outside(found)
    )
    emails = [
        text.lower() for text in outside[:MOST_ADDRESSES] if "@" in text and text.isprintable()
    ]
    known = await db.read(accounts.active_emails, emails) if emails else ()
    return tuple(islice((text for text in outside if text.lower() not in known), MOST_ADDRESSES))
