"""Configure `scim2-server`, run one request through it, and turn our errors into SCIM's."""

import asyncio
from functools import cache

from scim2_models import (
    AuthenticationScheme,
    Bulk,
    ChangePassword,
    ETag,
    Filter,
    InvalidValueException,
    NotFoundException,
    Patch,
    SCIMException,
    ScimPolicy,
    ScimProvider,
    ServiceProviderConfig,
    Sort,
    UniquenessException,
)
from scim2_server.handler import ScimHandler
from scim2_server.requests import ScimRequest
from scim2_server.responses import ScimResponse
from scim2_server.service import ScimService
from scim2_server.utils import load_default_resource_types, load_default_schemas
from starlette.requests import Request

from trunkline.errors import NotFound, Problem, Unavailable
from trunkline.identity import scim_records, scim_token
from trunkline.protocol import Json
from trunkline.scim import patches
from trunkline.scim.storage import Storage
from trunkline.store import Database

MOST_RESULTS = 200
TRIES = 3


def serve(
    db: Database, loop: asyncio.AbstractEventLoop, base_url: str, request: Request, body: bytes
) -> tuple[int, Json | None, dict[str, str]]:
    """Return the status, body and headers of the response. This blocks: call it off the loop."""
    path = request.scope["path"].removeprefix(scim_token.PATH)
    query, headers = dict(request.query_params), request.headers.items()
    only_members = None
    if request.method == "PATCH":
        body, named = patches.prepare(body)
        only_members = None if query else named  # `attributes` asks for the group in the answer
    scim_request = ScimRequest(request.method, base_url, path, query, headers, body)
    storage = Storage(db, loop, _service().get_model, only_members)
    try:
        response = _handle(ScimHandler(_service(), storage), scim_request)
    except SCIMException as error:
        response = _service().error_response(error)
    return response.status, response.body, response.headers


def _handle(handler: ScimHandler, request: ScimRequest, tries: int = TRIES) -> ScimResponse:
    try:
        return handler.handle(request)
    except scim_records.Stale as problem:  # another node changed the resource after it was read
        if tries == 1:
            raise Unavailable(problem.message) from None
        return _handle(handler, request, tries - 1)
    except scim_records.Taken as problem:
        raise UniquenessException(detail=problem.message) from None
    except NotFound as problem:
        raise NotFoundException(detail=problem.message) from None
    except Unavailable:
        raise
    except Problem as problem:
        raise InvalidValueException(detail=problem.message) from None


@cache
def _service() -> ScimService:
    bearer = AuthenticationScheme(
        type=AuthenticationScheme.Type.oauthbearertoken,
        name="Bearer token",
        description="The token that `trunkline scim token` prints.",
    )
    config = ServiceProviderConfig(
        patch=Patch(supported=True),
        filter=Filter(supported=True, max_results=MOST_RESULTS),
        bulk=Bulk(supported=False, max_operations=0, max_payload_size=0),
        change_password=ChangePassword(supported=False),
        sort=Sort(supported=False),
        etag=ETag(supported=False),
        authentication_schemes=[bearer],
    )
    # Entra removes members by a list of values, and sets `emails[type eq "work"].value` whether or
    # not there is such an address. Both it and Okta send attributes of their own.
    policy = ScimPolicy(
        remove_value_as_filter=ScimPolicy.RemoveValue.apply,
        unmatched_path_filter=ScimPolicy.UnmatchedPathFilter.create,
        unknown=ScimPolicy.Unknown.ignore,
    )
    schemas, types = load_default_schemas().values(), load_default_resource_types().values()
    return ScimService(ScimProvider.from_discovery(schemas, types, config, policy))
