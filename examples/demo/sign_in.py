"""The page where a visitor picks which sample person to be."""

from dataclasses import dataclass
from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.templating import Jinja2Templates

from examples.demo.accounts import PEOPLE, Accounts

templates = Jinja2Templates(Path(__file__).parent)


@dataclass
class SignInPage:
    accounts: Accounts
    title: str
    icon: str

    async def handle(self, request: Request) -> Response:
        sign_in = request.path_params["sign_in"]
        choice = (await request.form()).get("person")
        if sign_in not in self.accounts.sign_ins:
            return self._render(request, client=None)
        if request.method == "POST":
            person = str(choice) if choice in PEOPLE else None
            return RedirectResponse(self.accounts.finish_sign_in(sign_in, person), 303)
        client, _ = self.accounts.sign_ins[sign_in]
        return self._render(request, client=client.client_name or "An application")

    def _render(self, request: Request, client: str | None) -> Response:
        context = {"title": self.title, "icon": self.icon, "people": PEOPLE, "client": client}
        return templates.TemplateResponse(request, "sign_in.html", context, 200 if client else 404)
