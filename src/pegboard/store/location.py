"""Parse a store's location: a path, a URL or `:memory:`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pegboard.config.folders import data_folder
from pegboard.errors import ConfigError
from pegboard.redaction.secrets import remember

MEMORY = ":memory:"
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9]+)(\+\w+)?://(?P<rest>.*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, repr=False)
class Location:
    """Where a store is. `url` may hold a password, so show `str(location)` instead."""

    url: str
    path: Path | None = None

    @classmethod
    def parse(cls, given: str | os.PathLike[str] | None) -> Self:
        """Read a path or URL. With None, use `PEGBOARD_DATABASE_URL`, or else the file in the data folder."""
        if given is None:
            given = os.environ.get("PEGBOARD_DATABASE_URL", "").strip() or data_folder() / "pegboard.db"
        text = os.fspath(given)
        if url := _URL.fullmatch(text):
            scheme, rest = url["scheme"].lower(), url["rest"]
            if scheme in ("postgres", "postgresql"):
                remember(text)
                return cls(f"postgresql://{rest}")
            if scheme != "sqlite":
                raise ConfigError(f"The store cannot be at a {scheme}:// URL. Give a path or a postgresql:// URL.")
            text = rest.removeprefix("/") or MEMORY
        if text == MEMORY:
            return cls(MEMORY)
        path = Path(text).expanduser().absolute()
        return cls(f"sqlite:///{path}", path)

    @property
    def in_memory(self) -> bool:
        """Whether the store is a SQLite database in this process's memory."""
        return self.url == MEMORY

    @property
    def is_postgres(self) -> bool:
        """Whether the store is in Postgres rather than SQLite."""
        return self.url.startswith("postgresql:")

    def __str__(self) -> str:
        """The location with no user, password or options."""
        if self.is_postgres:
            return "postgresql://" + self.url.removeprefix("postgresql://").rpartition("@")[2].partition("?")[0]
        return str(self.path or MEMORY)
