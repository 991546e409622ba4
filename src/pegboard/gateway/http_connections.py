"""Uvicorn's HTTP protocol, adjusted for the gateway's long keep-alive time."""

from uvicorn.protocols.http.h11_impl import H11Protocol


class ReleasingH11Protocol(H11Protocol):
    """Frees a connection as soon as its client resets it.

    Uvicorn leaves the keep-alive timer running after a reset. The timer keeps the connection in memory until it
    fires, which in the gateway takes minutes.
    """

    def connection_lost(self, exc: Exception | None) -> None:
        """Cancel the keep-alive timer, however the connection ended."""
        super().connection_lost(exc)
        if self.timeout_keep_alive_task:
            self.timeout_keep_alive_task.cancel()
