"""Finding web addresses and hosts in text."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pegboard._text import strings_in

_SCHEME = re.compile(r"https?:[/\\]", re.IGNORECASE)
# URL parsers skip controls and spaces at the start, drop tabs and line ends anywhere, and need no slashes.
_AT_START = re.compile(r"[\x00-\x20]*+(?=https?:\S)", re.IGNORECASE)
_DROPPED = str.maketrans("", "", "\t\r\n")
_NEXT_IN_LIST = re.compile(r"(?<![\s,;])[\s,;]++(?=https?://)", re.IGNORECASE)
_IN_PROSE = re.compile(r"https?:[/\\][^\s<>\"`]+", re.IGNORECASE)
_IN_RESULT = re.compile(r"https?://(?:(?!\]\()[^\s<>\"`\\])+", re.IGNORECASE)
_CLOSING = re.compile(r"[)\]'|,;]")
_PUNCTUATION = ".,;:!?'*)]}"
_AUTHORITY = re.compile(r"https?:[/\\]*([^/?#]*)", re.IGNORECASE)
_PORT = re.compile(r":\d*$")
_ADDRESS_FIELD = re.compile(r"(?:^|[_-])(?i:url|href|link|website)s?$|[a-z](?:Url|URL)s?$")
_WITHOUT_SCHEME = re.compile(r"\s*+/{,2}+((?:[\w-]++\.)++[\w-]++\.?(?::\d++)?(?:[/?#].*)?)\s*", re.DOTALL)
_DOMAIN = re.compile(r"(?<![\w.@-])(?:[\w-]++(?:\.[\w-]++)++|localhost\b)(?!@)")


def addresses_sent_in(arguments: Any) -> list[str]:
    """Each http(s) address in a call's arguments, taken as long as a server might take it."""
    whole = (address for text in strings_in(arguments) for address in _sent_in(text))
    return list(dict.fromkeys([*whole, *_completed_in(arguments)]))


def _completed_in(arguments: Any) -> Iterator[str]:
    """Addresses with no scheme, in fields with names such as `url`. In any other field they may be file names."""
    pending = [("", arguments)]
    for name, value in pending:  # Nested values are appended as the loop goes.
        if isinstance(value, dict):
            pending += [(str(key), item) for key, item in value.items()]
        elif isinstance(value, list):
            pending += [(name, item) for item in value]
        elif isinstance(value, str) and _ADDRESS_FIELD.search(name) and (found := _WITHOUT_SCHEME.fullmatch(value)):
            yield f"https://{found[1].rstrip()}"


def _sent_in(text: str) -> Iterator[str]:
    for part in _NEXT_IN_LIST.split(text):
        if start := _AT_START.match(joined := part.translate(_DROPPED)):
            yield joined[start.end() :].rstrip()  # With its spaces, which a client encodes and sends.
        elif _SCHEME.search(part):
            yield from (found.rstrip(_PUNCTUATION) for found in _IN_PROSE.findall(part))


def addresses_standing_in(text: str) -> set[str]:
    """Every http(s) address that stands in a text, in each of its possible readings."""
    return {address for readings in readings_in(text) for address in readings}


def readings_in(text: str) -> Iterator[set[str]]:
    """Each address in prose, Markdown, HTML or JSON, in every length that it may have: a `)` may end it, or not."""
    for match in _IN_RESULT.finditer(text.replace("\\/", "/").replace("\\u0026", "&")):
        yield {
            reading
            for address in {match[0], match[0].replace("&amp;", "&")}
            for reading in (
                address,
                address.rstrip(_PUNCTUATION),
                address.rstrip(".,;:!?*").removesuffix(")"),
                _CLOSING.split(address, maxsplit=1)[0],
            )
        }


def host_of(address: str) -> str:
    """An address's host, in lower case and without `www.` or a port.

    Anything before an `@` or after a backslash is kept. Parsers disagree on such addresses, so they must match no real
    host.
    """
    authority = found[1] if (found := _AUTHORITY.match(address)) else ""
    return _plain(_PORT.sub("", authority if "@" in authority else authority.partition(" ")[0]))


def hosts_named_in(texts: Iterable[str]) -> set[str]:
    """The hosts of addresses, and bare names such as `example.com`. The domain of a mail address is neither."""
    hosts: set[str] = set()
    for text in texts:
        hosts.update(map(host_of, addresses_standing_in(text)), map(_plain, _DOMAIN.findall(text)))
    return hosts


def _plain(host: str) -> str:
    return host.lower().removesuffix(".").removeprefix("www.")
