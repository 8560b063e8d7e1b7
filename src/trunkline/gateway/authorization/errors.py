"""A refusal with the error code that OAuth gives it."""

from trunkline.errors import Problem

_STATUSES = {"invalid_client": 401, "too_many_requests": 429, "temporarily_unavailable": 503}


class OAuthError(Problem):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.status = _STATUSES.get(code, 400)

    def fields(self) -> dict[str, str]:
        return {"error": self.code, "error_description": self.message}
