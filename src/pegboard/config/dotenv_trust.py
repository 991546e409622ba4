"""Asking the user whether a folder's `.env` may send data to a host, and remembering a yes."""

import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from pegboard._text import visible
from pegboard.config.folders import data_folder, make_private
from pegboard.errors import ConfigError
from pegboard.redaction.secrets import redact


@dataclass
class Trust:
    """The user's consent to the hosts that one `.env` file names. A yes is saved for that folder and host."""

    file: Path
    ask: Callable[[str], bool] | None = None
    """Asks the user a yes-or-no question. None when there is no one to ask."""
    _declined: set[str] = field(default_factory=set)

    def require(self, variable: str, host: str | None) -> None:
        """Raise `ConfigError` unless the user consents to `host`, asking if need be. None stands for this machine."""
        if host is None or os.environ.get("PEGBOARD_DOTENV") == "trust":
            return
        digest = sha256(json.dumps([str(self.file.parent.resolve()), host]).encode()).hexdigest()
        answer = data_folder() / "trusted" / digest[:32]
        if answer.exists():
            return
        shown = visible(redact(host))
        claim = f"{visible(str(self.file))} sets {variable}, which would send your questions or data to {shown}."
        # Only the main thread may ask. Another would interrupt whatever the terminal is showing.
        can_ask = host not in self._declined and threading.current_thread() is threading.main_thread()
        if not (can_ask and self.ask and self.ask(f"{claim}\nAllow that from this folder, now and later?")):
            if can_ask:
                self._declined.add(host)
            raise ConfigError(
                f"{claim} To allow that, run the command on a terminal and say yes, or export PEGBOARD_DOTENV=trust. "
                "To leave the file out, export PEGBOARD_DOTENV=off."
            )
        try:
            make_private(answer.parent)
            answer.write_text(f"{visible(str(self.file))}\n{shown}\n", encoding="utf-8", errors="replace")
        except OSError as error:
            raise ConfigError(f"Your yes could not be saved in {answer.parent}: {error.strerror}.") from None
