"""Keep the cookies of one person's session with a server.

Load balancers use them to send a session back to the replica that holds it. They live in memory,
end with the session, and go back only where RFC 6265 says that they may.
"""

from email.message import Message
from http.client import HTTPResponse
from http.cookiejar import CookieJar
from types import SimpleNamespace
from typing import cast
from urllib.request import Request

from trunkline.egress import Response

MOST_COOKIES = 20
LONGEST_COOKIE = 4096


class Cookies:
    def __init__(self) -> None:
        self._jar = CookieJar()

    def keep(self, response: Response) -> None:
        """Take in a response's `Set-Cookie` headers. Past the limit, the newest are kept."""
        headers = Message()
        for line in response.headers.getall("Set-Cookie", [])[:MOST_COOKIES]:
            if len(line) <= LONGEST_COOKIE and line.isascii() and line.isprintable():
                headers["Set-Cookie"] = line
        reply = cast(HTTPResponse, SimpleNamespace(info=lambda: headers))  # all that the jar reads
        self._jar.extract_cookies(reply, Request(response.url))
        if len(self._jar) > MOST_COOKIES:
            self._jar.clear()
            self._jar.extract_cookies(reply, Request(response.url))

    def add_to(self, headers: dict[str, str], url: str) -> None:
        """Add the cookies for `url`, after any that the connector's own headers hold."""
        request = Request(url)
        self._jar.add_cookie_header(request)
        if cookies := request.get_header("Cookie"):
            name = next((name for name in headers if name.lower() == "cookie"), "Cookie")
            headers[name] = f"{headers[name]}; {cookies}" if name in headers else cookies
