"""The `--access` file, which says what each group may use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pegboard._text import closest
from pegboard.board import Restriction
from pegboard.config.files import parse_document, read_text
from pegboard.errors import ConfigError

_EXAMPLE = '{"groups": {"eng": {"only": ["wiki__*"], "deny": ["wiki__delete_*"]}}}'


@dataclass(frozen=True)
class Access:
    """Each group's patterns, by the group's name."""

    groups: Mapping[str, Restriction]

    def restriction_for(self, names: Iterable[str]) -> Restriction:
        """Return what any of these groups has, less what any denies. With no listed group, that is nothing."""
        groups = [self.groups[name] for name in names if name in self.groups]
        has_everything = any(group.only is None for group in groups)
        only = None if has_everything else [pattern for group in groups for pattern in group.only or ()]
        return Restriction.of(only, [pattern for group in groups for pattern in group.deny], bare_names=False)


def read_access(path: Path) -> Access:
    """Read the file. Anything unexpected raises `ConfigError`, since a misspelt `only` would give everything."""
    if not (text := read_text(path)).strip():
        raise ConfigError(f"{path} is empty. Write it like {_EXAMPLE}.")
    document = _object(parse_document(text, path), ("groups",), str(path))
    if not isinstance(groups := document.get("groups"), dict):
        raise ConfigError(f'{path} needs an object under "groups", like {_EXAMPLE}.')
    return Access({name.strip(): _group(rules, f"{path}: group {name!r}") for name, rules in groups.items()})


def _group(rules: Any, where: str) -> Restriction:
    lists = {}
    for key, given in _object(rules, ("only", "deny"), where).items():
        patterns = [given] if isinstance(given, str) else given
        if not (isinstance(patterns, list) and all(isinstance(pattern, str) for pattern in patterns)):
            raise ConfigError(f'{where} needs a list of patterns under "{key}", such as ["wiki__*"].')
        lists[key] = [pattern.strip() for pattern in patterns]
    return Restriction.of(lists.get("only"), lists.get("deny"), bare_names=False)


def _object(value: Any, keys: tuple[str, ...], where: str) -> dict[str, Any]:
    """Check that a value is an object with no other keys, and return it without the keys that are comments."""
    if not isinstance(value, dict):
        raise ConfigError(f"{where} must be an object, as in {_EXAMPLE}.")
    fields = {key: item for key, item in value.items() if not key.startswith(("//", "#", "$", "_comment"))}
    for key in fields:
        if key not in keys:
            hint = f"Did you mean {near!r}?" if (near := closest(key, keys)) else f"Write it like {_EXAMPLE}."
            raise ConfigError(f"{where} has an unknown key {key!r}. {hint}")
    return fields
