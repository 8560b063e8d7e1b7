"""A FastMCP server behind `OIDCProxy`, with one tool that tells who has signed in.

This runs in FastMCP's environment. Usage: oidc_proxy_server.py PORT ISSUER CLIENT_ID CLIENT_SECRET
"""

import sys

from fastmcp import FastMCP
from fastmcp.server.auth.oidc_proxy import OIDCProxy
from fastmcp.server.dependencies import get_access_token

PORT, ISSUER, CLIENT_ID, CLIENT_SECRET = sys.argv[1:]

proxy = OIDCProxy(
    config_url=f"{ISSUER}/.well-known/openid-configuration",
    client_id=CLIENT_ID,
    client_secret=CLIENT_SECRET,
    base_url=f"http://127.0.0.1:{PORT}",
    required_scopes=["openid"],
    verify_id_token=True,  # the provider's access tokens are opaque
)
server = FastMCP("guarded", auth=proxy)


@server.tool(annotations={"readOnlyHint": True})
def whoami() -> str:
    return get_access_token().claims["sub"]


server.run("http", host="127.0.0.1", port=int(PORT), show_banner=False)
