"""Validate and store the admin's choice of model."""

import re
from typing import NamedTuple

from msgspec import Struct

from trunkline.assistant.schemas import Api
from trunkline.connectors.auth import clean_token
from trunkline.egress import clean_url
from trunkline.errors import Problem, at_field
from trunkline.identity import audit
from trunkline.identity.names import clean_name
from trunkline.settings import Section
from trunkline.store import Tx

ASK_AN_ADMIN = " An admin can check that under Admin › Assistant."


class Provider(NamedTuple):
    name: str
    address: str
    most_tools: int


PROVIDERS: dict[Api, Provider] = {
    "openai": Provider("OpenAI", "https://api.openai.com/v1", 128),
    "anthropic": Provider("Anthropic", "https://api.anthropic.com", 512),
    "gemini": Provider("Gemini", "https://generativelanguage.googleapis.com", 512),
    "azure": Provider("Azure OpenAI", "", 128),
    "bedrock": Provider("Amazon Bedrock", "", 128),
    "compatible": Provider("OpenAI-compatible", "", 128),
}


class ModelChoice(Struct, frozen=True):
    api: Api
    name: str
    address: str
    key: str = ""  # an API key, or the client secret of the app below
    tenant: str = ""  # these two name an Entra ID app, for Azure
    client_id: str = ""

    @property
    def wire_api(self) -> Api:
        """The API whose wire format is used. Azure and Bedrock use that of the model's maker."""
        if self.api != "bedrock":
            return "openai" if self.api == "azure" else self.api
        if "anthropic." in self.name:
            return "anthropic"
        return "openai" if re.match(r"openai\.gpt-\d", self.name) else "compatible"

    def __repr__(self) -> str:
        return f"ModelChoice({self.api!r}, {self.name!r})"


section = Section("model", ModelChoice)


def checked(
    api: str,
    name: str,
    address: str = "",
    key: str = "",
    saved: ModelChoice | None = None,
    tenant: str = "",
    client_id: str = "",
) -> ModelChoice:
    """Validate and normalize a choice of model as an admin typed it.

    An empty `key` keeps the saved one, but only for the address and app that it was entered for.
    """
    known = next((known for known in PROVIDERS if known == api.strip().lower()), None)
    if known is None:
        raise Problem(f"The provider must be one of: {', '.join(PROVIDERS)}.", field="api")
    if not name.strip():
        raise Problem("Enter the model's name, as its provider spells it.", field="name")
    address = _base_address(known, address.strip() or PROVIDERS[known].address)
    app = _entra_app(known, tenant.strip().lower(), client_id.strip().lower())
    if key.strip():
        key = clean_token(key, "key")
    elif saved and (saved.api, saved.address, saved.tenant, saved.client_id) == (
        known,
        address,
        *app,
    ):
        key = saved.key
    else:
        key = ""
    if not key and known != "compatible":
        wanted = "the app's client secret" if any(app) else "an API key"
        moved = " The saved key is not sent to another address." if saved and saved.key else ""
        raise Problem(f"Enter {wanted} for {PROVIDERS[known].name}.{moved}", field="key")
    return ModelChoice(known, clean_name(name), address, key, *app)


def _entra_app(api: Api, tenant: str, client_id: str) -> tuple[str, str]:
    if not (tenant or client_id):
        return "", ""
    if api != "azure":
        raise Problem("Only Azure OpenAI takes a tenant and a client ID.", field="tenant")
    if not re.fullmatch(r"[a-z0-9]+([.-]+[a-z0-9]+)+", tenant):  # it goes into the token URL
        raise Problem("Enter the app's directory (tenant) ID, or its domain.", field="tenant")
    if not client_id:
        raise Problem("Enter the app's application (client) ID.", field="client_id")
    return tenant, clean_name(client_id, field="client_id")


def save(tx: Tx, choice: ModelChoice) -> None:
    section.write(tx, choice)
    audit.record(tx, "set the model to", choice.name, PROVIDERS[choice.api].name)


def remove(tx: Tx) -> None:
    if choice := section.read(tx):
        section.clear(tx)
        audit.record(tx, "removed the model", choice.name)


# Suffixes to strip: admins often paste a full endpoint URL, and each SDK appends its own path.
_ENDINGS: dict[Api, tuple[str, ...]] = {
    "openai": ("/responses", "/chat/completions"),
    "compatible": ("/chat/completions",),
    "anthropic": ("/messages", "/v1"),
    "gemini": ("/models", "/v1beta"),
    "bedrock": ("/messages", "/responses", "/chat/completions", "/v1", "/anthropic", "/openai"),
}
_MISSING_ADDRESS: dict[Api, str] = {
    "compatible": "Enter the address, such as http://localhost:11434/v1.",
    "azure": "Enter the resource's endpoint, such as https://acme.openai.azure.com.",
    "bedrock": "Enter the AWS region, such as us-east-1, as the address.",
}
_AWS_REGION = re.compile(r"[a-z]{2}(-[a-z]+)+-\d", re.I)


def _base_address(api: Api, text: str) -> str:
    if not text:
        raise Problem(_MISSING_ADDRESS[api], field="address")
    if api == "bedrock" and _AWS_REGION.fullmatch(text):
        return f"https://bedrock-mantle.{text.lower()}.api.aws"
    with at_field("address"):
        address = clean_url(text).rstrip("/")
    if api == "azure":  # the portal shows a deployment's whole address, with an api-version
        resource = re.sub(r"/(openai|api/projects)(/.*)?$|/$", "", address.partition("?")[0])
        return f"{resource}/openai/v1"
    if "?" in address:
        raise Problem("Take the ? and what follows it out of the address.", field="address")
    for ending in _ENDINGS[api]:
        address = address.removesuffix(ending)
    is_bare_host = address.count("/") == 2
    return address + "/v1" if is_bare_host and api in ("openai", "compatible") else address
