"""The reasons for which an HTTP request is not let in. Their messages go to the client, and into the record."""


class Refusal(Exception):
    """The request has no token that is valid here. `user` is set only if the token proves whose it was."""

    status = 401

    def __init__(self, reason: str, *, user: str | None = None) -> None:
        super().__init__(reason)
        self.user = user


class Revoked(Refusal):
    """The operator has revoked the token, so its calls in flight end too."""


class Unavailable(Refusal):
    """The token cannot be checked now. A 401 would make the client throw away a token that may be good."""

    status = 503
