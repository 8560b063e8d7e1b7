"""The messages that have a client open one of our pages, or show a server's question."""

from trunkline.calls import NeedsConnection, NeedsInput
from trunkline.calls.outcomes import Waiting
from trunkline.gateway import results
from trunkline.gateway.requests import Request
from trunkline.protocol import URL_ELICITATION_REQUIRED, Json, RpcError
from trunkline.store import new_id

OUR_PAGE = "trunkline"  # the key of an input request that only opens one of our pages
CONNECTING = "connect:"  # a request state is this and a connector's id, or else an approval's id


class PageToOpen(RpcError):
    def __init__(self, about: Waiting | NeedsConnection, page: Json) -> None:
        self.about = about
        self.page_id = about.id if isinstance(about, Waiting) else new_id()
        pages = [page | {"elicitationId": self.page_id}]
        data = {"elicitations": pages, "_meta": results.meta(about)}
        super().__init__(URL_ELICITATION_REQUIRED, results.sentence(about), data)


def open_our_page(request: Request, outcome: Waiting | NeedsConnection) -> Json | None:
    """None if the client cannot."""
    if not (request.client.urls and outcome.url):
        return None
    page = {"mode": "url", "message": outcome.message, "url": outcome.url}
    if not request.modern:
        raise PageToOpen(outcome, page)
    state = outcome.id if isinstance(outcome, Waiting) else CONNECTING + outcome.connector
    return input_required(outcome, state, {OUR_PAGE: page})


def input_required(outcome: Waiting | NeedsConnection, state: str, asked: dict[str, Json]) -> Json:
    result = {"resultType": "input_required", "requestState": state, "_meta": results.meta(outcome)}
    requests = {key: {"method": "elicitation/create", "params": q} for key, q in asked.items()}
    return result | {"inputRequests": requests} if requests else result


def questions(outcome: NeedsInput) -> dict[str, Json]:
    """Our own links arrive the same way, so a server's question must not pass for one of them."""
    prefix = f"{outcome.connector_name} asks: "
    return {key: q | {"message": prefix + q["message"]} for key, q in outcome.questions.items()}


def ask_on_stream(request: Request, outcome: NeedsInput) -> str:
    """Returns an id that names the question's row, so the client's reply can reach any node."""
    [(key, question)] = questions(outcome).items()
    if question["mode"] == "url":
        question["elicitationId"] = outcome.id
    elif request.client.revision < "2025-11-25":
        del question["mode"]
    asked_as = f"{outcome.id}/{key}"
    request.exchange.tell({"id": asked_as, "method": "elicitation/create", "params": question})
    return asked_as


def take_back(request: Request, asked_as: str) -> None:
    request.exchange.tell({"method": "notifications/cancelled", "params": {"requestId": asked_as}})


def pages_of_server(outcome: NeedsInput) -> RpcError:
    asked = questions(outcome).items()
    pages = [page | {"elicitationId": f"{outcome.id}/{key}"} for key, page in asked]
    message = f"{outcome.connector_name} needs the person to open a page. Then repeat this call."
    data = {"elicitations": pages, "_meta": results.meta(outcome)}
    return RpcError(URL_ELICITATION_REQUIRED, message, data)
