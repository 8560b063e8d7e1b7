"""The inbox of approval requests and elicitations, and the page where a person decides on one.

A request is also served as an HTML fragment, which the chat and the Try it page embed.
"""

from typing import Any

from starlette.responses import JSONResponse, Response

from trunkline.calls import allowances, clients, inbox, pending
from trunkline.calls.inbox import RequestDetails
from trunkline.fairness import in_thread
from trunkline.store import Tx
from trunkline.web import Page, member_router
from trunkline.web.pages.approvals import argument_rendering, editing, elicitation_form

router = member_router("/approvals")


@router.get("")
async def inbox_page(page: Page) -> Response:
    allowed = await page.db.read(allowances.of_person, page.person.id)
    return await _render_inbox(page, "approvals/inbox.html", allowances=allowed)


@router.post("/allowances/{allowance_id}/end")
async def end_allowance(page: Page, allowance_id: str) -> Response:
    await page.db.write(allowances.end, page.person.id, allowance_id)
    return page.back("That tool asks again.")


@router.get("/waiting")
async def inbox_rows(page: Page) -> Response:
    return await _render_inbox(page, "approvals/waiting.html")


@router.get("/{approval_id}")
async def request_page(page: Page, approval_id: str) -> Response:
    return await _render_request(page, "approvals/approval.html", approval_id)


@router.get("/{approval_id}/card")
async def request_fragment(page: Page, approval_id: str) -> Response:
    return await _render_request(page, "approvals/card.html", approval_id)


@router.get("/{approval_id}/state")
async def state(page: Page, approval_id: str) -> Response:
    return JSONResponse({"state": await page.db.read(inbox.state, approval_id, page.person.id)})


@router.post("/{approval_id}/approve")
async def approve(page: Page, approval_id: str) -> Response:
    form, person_id, how = page.form, page.person.id, page.form.text("how")

    def decide(tx: Tx) -> None:
        arguments = inbox.details(tx, approval_id, person_id).arguments if how == "edited" else None
        edited = None if arguments is None else editing.edited(arguments, form)
        lift = form.text("mark")
        clients.approve(tx, approval_id, person_id, lift, allow=how == "allow", edited=edited)
        inbox.approve_all(tx, form.all("together") if how == "together" else (), person_id)

    await page.db.write(decide)
    return _decided(page, approval_id)


@router.post("/{approval_id}/deny")
async def deny(page: Page, approval_id: str) -> Response:
    await page.db.write(inbox.deny, approval_id, page.person.id, page.form.text("reason"))
    return _decided(page, approval_id)


@router.post("/{approval_id}/answer")
async def answer(page: Page, approval_id: str) -> Response:
    responses = elicitation_form.responses((await _details(page, approval_id)).questions, page.form)
    await page.db.write(inbox.answer, approval_id, page.person.id, responses)
    return _decided(page, approval_id)


async def _render_inbox(page: Page, template: str, **values: Any) -> Response:
    connectors = await page.connectors()
    waiting = await page.db.read(inbox.unsent, page.person.id)
    rows = [(it, connectors[it.connector_id]) for it in waiting if it.connector_id in connectors]
    return page.render(
        template, rows=rows, connectors=connectors, rendering=argument_rendering, **values
    )


async def _details(page: Page, approval_id: str) -> RequestDetails:
    async with pending.room_for(page.db, id=approval_id):
        return await page.db.read(inbox.details, approval_id, page.person.id)


async def _render_request(page: Page, template: str, approval_id: str) -> Response:
    request = await _details(page, approval_id)
    return await in_thread(  # arguments can be megabytes
        page.render,
        template,
        card=request,
        others=await page.db.read(inbox.waiting_with, request),
        edit_fields=editing.fields,
        questions=elicitation_form.shown(request.questions),
        seconds_left=max(0, round(request.expires_at - page.core.clock.now())),
        ways_to_lift_taint=await page.db.read(clients.ways_to_lift_taint, request),
        rendering=argument_rendering,
    )


def _decided(page: Page, approval_id: str) -> Response:
    if page.request.headers.get("accept") == "application/json":
        return Response(status_code=204)
    return page.redirect(f"/approvals/{approval_id}")
