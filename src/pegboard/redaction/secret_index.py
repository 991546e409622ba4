"""Which known secrets a text holds, at a cost that does not grow with their number."""

import json
import weakref
from base64 import b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, quote_plus

from pegboard._text import encodable
from pegboard.redaction.credentials import SHORTEST

_TAIL_LENGTH = 16
"""How much of the end of each form is indexed. The end is used because one issuer's tokens all begin alike."""
_MAX_UNBATCHED = 48
"""Up to this many strings, searching for each in turn is faster than an automaton."""


@dataclass(frozen=True, repr=False)
class Secret:
    """A known secret. It stays in the index for as long as something refers to this object."""

    value: str
    user: str | None
    """The user that it belongs to, or None if it belongs to the process."""


_Tails = dict[str, list[weakref.ref[Secret]]]


class _Batch:
    """An Aho-Corasick automaton that finds any of many tails in one pass over a text."""

    def __init__(self, tails: _Tails) -> None:
        from ahocorasick_rs import AhoCorasick, Implementation

        self.tails = tails
        self.size = sum(map(len, tails.values()))
        self._owners = list(tails.values())
        self._automaton = AhoCorasick(tails, store_patterns=False, implementation=Implementation.ContiguousNFA)

    def find(self, text: str) -> Iterator[weakref.ref[Secret]]:
        for number in {match[0] for match in self._automaton.find_matches_as_indexes(text, overlapping=True)}:
            yield from self._owners[number]


class SecretIndex:
    """The known secrets, held weakly so that one which nothing else refers to is forgotten.

    Only one thread may add at a time. Readers need no lock, since `_state` is replaced in one step.
    """

    def __init__(self) -> None:
        self._secrets = weakref.WeakValueDictionary[tuple[str, str | None], Secret]()
        self._state: tuple[_Tails, tuple[_Batch, ...]] = {}, ()

    def add(self, value: str, user: str | None) -> Secret:
        """Index a secret, and return the object that the caller must keep for it to stay known."""
        if secret := self._secrets.get((value, user)):
            return secret
        secret = self._secrets[value, user] = Secret(value, user)
        newest, batches = self._state
        newest = _merged([newest, {form[-_TAIL_LENGTH:]: [weakref.ref(secret)] for form in forms_of(value)}])
        if (size := sum(map(len, newest.values()))) > _MAX_UNBATCHED:
            # Merge only batches of similar size. That keeps them few, and a new token seldom rebuilds a large one.
            parts = [newest]
            while batches and batches[-1].size <= 4 * size:
                parts.append(batches[-1].tails)
                size, batches = size + batches[-1].size, batches[:-1]
            newest, batches = {}, (*batches, _Batch(_merged(parts)))
        self._state = newest, batches
        return secret

    def candidates(self, text: str) -> set[Secret]:
        """Return every secret that is in the text in some form, and perhaps others that merely end the same way."""
        newest, batches = self._state
        found = [ref for tail, refs in newest.items() if tail in text for ref in refs]
        if batches:
            text = encodable(text)
            found += [ref for batch in batches for ref in batch.find(text)]
        return {secret for ref in found if (secret := ref())}


def _merged(parts: Iterable[_Tails]) -> _Tails:
    """Merge tables of tails into one, leaving out the secrets that have been forgotten."""
    merged: _Tails = {}
    for part in parts:
        for tail, refs in part.items():
            if alive := [ref for ref in refs if ref()]:
                merged.setdefault(tail, []).extend(alive)
    return merged


@lru_cache(maxsize=32)
def forms_of(secret: str) -> frozenset[str]:
    """Return the ways a secret may appear: as it is, and as encoded in URLs, JSON, Python literals and base64."""
    secret = encodable(secret)
    forms = {secret, quote(secret), quote(secret, safe=""), quote_plus(secret), repr(secret)[1:-1]}
    escaped = json.dumps(secret)[1:-1]
    forms |= {escaped, escaped.replace("/", "\\/"), json.dumps(secret, ensure_ascii=False)[1:-1]}
    forms |= {json.dumps(escaped)[1:-1]}  # A result's JSON often holds a document that is JSON itself.
    raw = secret.encode()
    forms.add(repr(raw)[2:-1])
    # Inside a longer text the secret may begin at any place in a group of three bytes.
    groups = [raw[skip : len(raw) - (len(raw) - skip) % 3] for skip in range(3)]
    for encoded in (b64encode(part).decode() for part in [raw, *groups] if len(part) >= SHORTEST):
        forms |= {encoded, encoded.replace("+", "-").replace("/", "_")}
    if "\n" in secret:
        # A private key is often shown a line at a time.
        forms |= {line for line in secret.split() if len(line) >= 40 and "://" not in line}
    return frozenset(forms)
