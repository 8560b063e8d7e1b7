"""Opens every sealed value, by its primary key, in the shape that the code reads it in."""

from sqlalchemy import select

from trunkline import mail
from trunkline.apps.connect_links import Ticket
from trunkline.assistant import events, model_choice
from trunkline.audit_stream import streams
from trunkline.automations import events as content
from trunkline.automations import events as signatures
from trunkline.automations import runs, webhooks
from trunkline.backends.openapi_source import OpenApiSource
from trunkline.calls import pending
from trunkline.calls.allowances import Terms
from trunkline.channels import channel, outbox
from trunkline.channels.slack import App
from trunkline.channels.telegram import Bot
from trunkline.channels.whatsapp import Number
from trunkline.connections import connections, oauth, sign_in
from trunkline.connections.oauth import revocation
from trunkline.connectors import Credential
from trunkline.gateway.oauth_clients import Reachability
from trunkline.identity import chat_links, provider, signing
from trunkline.identity.provider_tokens import ProviderTokens
from trunkline.identity.scim_token import ScimToken
from trunkline.operations.rotation import sealed_columns
from trunkline.provisioning.importing import Upload
from trunkline.scripts import paused
from trunkline.settings import Settings

SECTIONS = {
    "system": Settings,
    "served_url": str,
    "signing_keys": signing.Keys,
    "client_documents": Reachability,
    "model": model_choice.ModelChoice,
    "sign_in_provider": provider.Provider,
    "mail": mail.Server,
    "mail_trouble": str,
    "slack": App,
    "require_second_factor": bool,
    "scim": ScimToken,
    "telegram": Bot,
    "whatsapp": Number,
}
SHAPES = {
    "app_connect_tickets.secret": Ticket,
    "allowances.terms": Terms,
    "scripts.state": paused.State,
    "approvals.body": pending.ApprovalBody,
    "elicitations.body": pending.ElicitationBody,
    "audit_streams.collector": streams.Collector,
    "chat_inbox.message": channel.Message,
    "chat_links.account": chat_links.Account,
    "chat_outbox.content": outbox.Content,
    "connectors.openapi": OpenApiSource,
    "connectors.secret": Credential,
    "connectors.url": str,
    "conversation_events.body": events.Event,
    "conversation_events.with_files": events.Step,
    "conversations.draft": str,
    "conversations.title": str,
    "event_inboxes.signature": signatures.Signature,
    "events.content": content.Content,
    "import_uploads.source": Upload,
    "key_check.proof": bytes,
    "oauth_clients.secret": oauth.Client,
    "provider_tokens.secret": ProviderTokens,
    "second_factors.secret": str,
    "task_runs.result": runs.Result,
    "tasks.prompt": str,
    "webhook_deliveries.payload": str,
    "webhooks.target": webhooks.Target,
}
JOB_SECRETS = {
    revocation.REVOKE: revocation.Ended,
    mail.SEND: mail.Mail,
    connections.OUTDATED: connections.Outdated,
}
SHAPES_BY_ROW = {
    "connections.secret": lambda row: oauth.Grant if row.connector_id == "mail" else Credential,
    "jobs.secret": lambda row: JOB_SECRETS.get(row.kind, str),
    "oauth_sign_ins.secret": lambda row: (
        sign_in.AwaitingConsent if row.browser_id else sign_in.AwaitingActivation
    ),
    "settings.value": lambda row: SECTIONS[row.name],
}


def open_all(tx):
    """By column and key. A sealed column with no shape above fails here."""
    opened = {}
    for column in sealed_columns():
        name = str(column)
        for row in tx.all(select(column.table).where(column.is_not(None))):
            key = "/".join(str(row._mapping[part]) for part in column.table.primary_key)
            shape = SHAPES.get(name) or SHAPES_BY_ROW[name](row)
            opened[name, key] = tx.vault.open(column, key, row._mapping[column], shape)
    return opened
