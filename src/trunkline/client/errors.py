"""What a request can raise. A tool call that is refused or fails is an outcome instead."""


class TrunklineError(Exception):
    """`field` names the input to fix. `reason` is the policy's, if that is what refused."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        reason: str | None = None,
        field: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
        self.reason = reason
        self.field = field


class Unreachable(TrunklineError):
    """Nothing was sent, so it is safe to try again."""


class AnswerLost(TrunklineError):
    """The request was sent, and may have been carried out."""
