"""Reading the REST API's answers in tests."""


async def ok(request):
    response = await request
    assert response.status_code in (200, 204), response.text
    return response.json() if response.content else None


async def refused(status, request):
    response = await request
    assert response.status_code == status, response.text
    return response.json()["error"]


async def app_token(host, person, conversation="c1", **terms):
    body = {"conversation": conversation, **terms}
    return (await ok(host.post(f"/app/people/{person}/tokens", json=body)))["token"]


def call(client, name, arguments=None, **fields):
    return ok(client.post("/calls", json={"name": name, "arguments": arguments or {}, **fields}))
