"""Subscriptions to a server's resources, which outlast its restarts."""

from collections.abc import Callable, Iterator

OnUpdate = Callable[[str], None]


class Subscriptions:
    """Who is to be told when each of one server's resources changes. Iterating gives the URIs."""

    def __init__(self) -> None:
        self._watchers: dict[str, list[OnUpdate]] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._watchers))

    def __bool__(self) -> bool:
        return bool(self._watchers)

    def add(self, uri: str, on_update: OnUpdate) -> None:
        """Call `on_update` whenever this resource, or one beneath it, changes."""
        self._watchers.setdefault(uri, []).append(on_update)

    def remove(self, uri: str, on_update: OnUpdate) -> bool:
        """Stop calling `on_update` for this resource, and return whether no one watches it any more."""
        if others := [watcher for watcher in self._watchers.pop(uri, ()) if watcher != on_update]:
            self._watchers[uri] = others
        return not others

    def clear(self) -> None:
        """End every subscription."""
        self._watchers.clear()

    def notify(self, uri: str) -> None:
        """Tell each watcher of this resource that it has changed."""
        for watched, watchers in list(self._watchers.items()):
            if covers(watched, uri):
                for watcher in watchers:
                    watcher(uri)


def covers(watched: str, uri: str) -> bool:
    """Whether a subscription to `watched` includes `uri`, which it does for itself and anything beneath it."""
    return uri == watched or uri.startswith(watched.rstrip("/") + "/")
