"""A scene: a REST API with an uploaded document, and an edited operation."""

import json

from tests.support.rest_api import SHOP, RestApi


async def an_openapi_connector(stage):
    api = await stage.start(RestApi().serving())
    edits = {"listOrders": {"fixed": {"region": "eu"}}}
    await stage.connector(
        "shop", api.url, openapi_document=json.dumps(SHOP), operations={"edits": edits}
    )
