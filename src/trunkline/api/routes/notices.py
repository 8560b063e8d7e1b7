"""Routes with which a member chooses where they are told that a call waits."""

from msgspec import Struct

from trunkline import notices
from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.schemas import Body, Page, Paging, showing

route = Router("Approvals", {"/me/notices": Audience.MEMBER})


class NoticeDestination(Struct):
    """`available` is false until mail is set up, or until you have linked that chat app."""

    id: str
    name: str
    enabled: bool
    available: bool


class NoticeChoice(Body, frozen=True):
    enabled: bool


@route("GET")
async def notice_destinations(by: AsPerson, paging: Paging) -> Page[NoticeDestination]:
    """Where you can be told that a call waits: the browser, email and each chat app."""
    listed = await by.db.read(notices.destinations, by.features.channels, by.person.id)
    return paging.of_all(listed, showing(NoticeDestination))


@route("PUT", "/{destination}")
async def choose_notices(by: AsPerson, destination: str, body: NoticeChoice) -> None:
    """Turn notices on or off for one destination."""
    choice = {destination: body.enabled}
    await by.db.write(notices.choose, by.features.channels, by.person.id, choice)
