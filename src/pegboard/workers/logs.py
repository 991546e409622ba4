"""Send the logs of Temporal's native core to Python's logging, so that an outage is one line and not hundreds."""

import logging
from functools import cache

from cachetools import TTLCache
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

from pegboard.redaction.secrets import get_logger

QUIET_SECONDS = 30


class _DropRepeats(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._recent = TTLCache[str, bool](maxsize=64, ttl=QUIET_SECONDS)

    def filter(self, record: logging.LogRecord) -> bool:
        entry = vars(record)["temporal_log"]
        kind = entry.message
        if entry.target == "temporalio_client::retry":  # It logs each attempt of each call that waits.
            kind = record.msg = "Calls to Temporal are failing, and are being tried again."
        if kind in self._recent:
            return False
        self._recent[kind] = True
        return True


@cache
def runtime() -> Runtime:
    """Return the process's Temporal runtime, which logs each distinct message at most once in `QUIET_SECONDS`."""
    log = get_logger(__name__)
    log.addFilter(_DropRepeats())
    forwarding = LogForwardingConfig(log, append_target_to_name=False, prepend_target_on_message=False)
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(LoggingConfig.default.filter, forwarding)))
