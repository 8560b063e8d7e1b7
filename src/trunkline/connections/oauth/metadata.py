"""Rewrite the metadata that some providers publish into the form that the standards give it.

Only the form changes. The SDK then checks the result as it checks any other document.
"""

import re
from collections.abc import Mapping
from typing import Any

from trunkline.egress import origin

TENANT = "{tenantid}"
_ANY_TENANT = re.compile(r"/(organizations|common|consumers)(?:/|$)")


def covers(resource: object, address: str) -> bool:
    """Tell whether a published resource is the server's address, or a parent of it."""
    if not isinstance(resource, str) or not resource.startswith(origin(address)):
        return False
    return (address.partition("?")[0] + "/").startswith(resource.removesuffix("/") + "/")


def of_resource(document: dict[str, Any], address: str, entered: str | None) -> dict[str, Any]:
    """Normalize protected resource metadata (RFC 9728). `entered` overrides its `resource`."""
    resource = entered or document.get("resource")
    if isinstance(resource, list) and resource:  # as self-managed GitLab has it
        fitting = (each for each in resource if each == address or covers(each, address))
        resource = max(fitting, key=len, default=resource[0])
    lists = ("authorization_servers", "scopes_supported")
    split = {name: document[name].split() for name in lists if isinstance(document.get(name), str)}
    return document | split | {"resource": resource}


def of_server(document: dict[str, Any], fetched_from: str) -> dict[str, Any]:
    """Normalize Microsoft Entra's metadata, which omits PKCE and may have an issuer template."""
    issuer, tenant = str(document.get("issuer")), _ANY_TENANT.search(fetched_from)
    if TENANT in issuer and tenant:
        document = document | {
            "issuer": issuer.replace(TENANT, tenant[1]),
            "issuer_template": issuer,
        }
    if is_entra(document) and not document.get("code_challenge_methods_supported"):
        return document | {"code_challenge_methods_supported": ["S256"]}
    return document


def is_entra(document: Mapping[str, Any]) -> bool:
    return "cloud_instance_name" in document or "issuer_template" in document
