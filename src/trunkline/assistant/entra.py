"""Get access tokens for Azure OpenAI as an Entra ID app, with the client credentials grant.

`azure-identity` is not used, because its own connections would bypass the proxy and CA settings.
"""

import asyncio
from urllib.parse import urlencode

import msgspec

from trunkline.assistant.model_choice import ASK_AN_ADMIN, ModelChoice
from trunkline.assistant.prompts import ModelFailed
from trunkline.clock import Clock
from trunkline.egress import Egress, EgressError, Reach

AUTHORITY = "https://login.microsoftonline.com"
SCOPE = "https://cognitiveservices.azure.com/.default"
EARLY_SECONDS = 300  # a token is replaced this long before it expires


class _TokenResponse(msgspec.Struct):
    access_token: str = ""
    expires_in: float = 0
    error_description: str = ""


class EntraToken:
    """One app's current access token, which is kept only in memory."""

    def __init__(self, choice: ModelChoice, egress: Egress, clock: Clock) -> None:
        self.value = ""
        self._choice, self._egress, self._clock = choice, egress, clock
        self._refresh_at = 0.0
        self._refreshing = asyncio.Lock()

    async def refresh_if_due(self) -> None:
        """Make sure that `value` is a live token. Raises `ModelFailed`."""
        async with self._refreshing:
            if (now := self._clock.now()) >= self._refresh_at:
                issued = await self._request()
                self.value = issued.access_token
                self._refresh_at = now + issued.expires_in - EARLY_SECONDS

    def expire(self) -> None:
        self._refresh_at = 0

    async def _request(self) -> _TokenResponse:
        choice = self._choice
        form = {"grant_type": "client_credentials", "scope": SCOPE}
        form |= {"client_id": choice.client_id, "client_secret": choice.key}
        try:
            response = await self._egress.fetch(
                "POST",
                f"{AUTHORITY}/{choice.tenant}/oauth2/v2.0/token",
                reach=Reach.ANY,
                headers={"Content-Type": "application/x-www-form-urlencoded"},
                body=urlencode(form).encode(),
                follow_redirects=False,
            )
        except EgressError as error:
            raise ModelFailed(f"Entra ID could not be reached. {error.message}") from None
        try:
            answer = msgspec.json.decode(response.body, type=_TokenResponse, strict=False)
        except msgspec.DecodeError:
            answer = _TokenResponse()
        if response.status == 200 and answer.access_token:
            return answer
        if response.status in (400, 401):
            raise ModelFailed(
                f"Entra ID did not accept the tenant, client ID or client secret.{ASK_AN_ADMIN}",
                answer.error_description.replace(choice.key, "…")[:500],
            )
        raise ModelFailed(f"Entra ID gave no token (HTTP {response.status}). Try again shortly.")
