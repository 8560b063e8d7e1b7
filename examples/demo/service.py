"""What both sample services are: an MCP server with its own sign-in."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from inspect import getdoc
from pathlib import Path
from typing import Any, cast

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import MCPServer
from mcp_types import Icon, ToolAnnotations
from pydantic import AnyHttpUrl, BaseModel
from starlette.applications import Starlette

from examples.demo.accounts import PEOPLE, Accounts
from examples.demo.sign_in import SignInPage

HERE = Path(__file__).parent

READS = ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False)
CHANGES = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
SENDS = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=True)
DESTROYS = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=False)


@dataclass
class Call:
    person: str
    tool: str
    arguments: dict[str, Any]


class Account(BaseModel):
    email: str
    name: str


def caller() -> str:
    """The person whose token came with this request. A tool never takes that as an argument."""
    token = get_access_token()
    assert token and token.subject, "The SDK admits no request without a valid token"
    return token.subject


def matches(query: str, *texts: str) -> bool:
    searched = " ".join(texts).casefold()
    return all(word in searched for word in query.casefold().split())


class Service:
    def __init__(self, name: str, origin: str, token_seconds: int) -> None:
        self.url = f"{origin}/mcp"
        self.accounts = Accounts(token_seconds)
        self.calls: list[Call] = []
        title = f"Sample {name.title()}"
        drawing = (HERE / f"{name}.svg").read_bytes()
        icon = f"data:image/svg+xml;base64,{b64encode(drawing).decode()}"
        self.server: MCPServer[None] = MCPServer(
            name,
            title=title,
            version="1.0",
            icons=[Icon(src=icon, mime_type="image/svg+xml", sizes=["any"])],
            auth_server_provider=self.accounts,
            auth=AuthSettings(
                issuer_url=cast(AnyHttpUrl, origin),  # Parsed here, it would gain a slash.
                resource_server_url=AnyHttpUrl(self.url),
                validate_token_resource=True,
                required_scopes=[name],
                client_registration_options=ClientRegistrationOptions(
                    enabled=True, valid_scopes=[name], default_scopes=[name]
                ),
                revocation_options=RevocationOptions(enabled=True),
            ),
            middleware=[self._record],
            log_level=None,
        )
        page = SignInPage(self.accounts, title, icon)
        self.server.custom_route("/sign-in/{sign_in}", ["GET", "POST"])(page.handle)
        self.offer(self.whoami, "Who am I", READS)

    def offer(self, tool: Callable[..., Any], title: str, effect: ToolAnnotations) -> None:
        self.server.add_tool(tool, title=title, description=getdoc(tool), annotations=effect)

    def app(self) -> Starlette:
        return self.server.streamable_http_app()

    async def whoami(self) -> Account:
        """Name the account that is signed in."""
        return Account(email=caller(), name=PEOPLE[caller()])

    async def _record(self, ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
        if ctx.method == "tools/call" and (params := ctx.params):
            self.calls.append(Call(caller(), params.get("name", ""), params.get("arguments") or {}))
        return await call_next(ctx)
