"""The settings of `pegboard serve`."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a gateway behaves, on either transport."""

    all_tools: bool = False
    """List every tool, even on a board that is large enough to be shown as the search tools."""
    prefix: bool = True
    """Keep `server__` in front of a name even where the name is unique without it."""
    ask: bool = False
    """Ask the host's user about each write that `allow` or an "always" does not cover."""
    reads_only: bool = False
    """Hide and refuse writes. This is set when any program may connect without a token."""
    many_hosts: bool = False
    """Several hosts share the gateway, so one must not get another's questions, logs or roots."""
    stateless: bool = False
    """Keep no sessions, so that any replica can answer any request."""
    max_calls: int = 512
    """The most calls in flight at once. Any more are refused."""
    grace_seconds: float = 60
    """How long calls in flight may go on once the gateway is told to stop."""
