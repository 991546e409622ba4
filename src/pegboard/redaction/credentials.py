"""Tell a credential from an ordinary value, by its name, its shape and where it stands."""

import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from urllib.parse import unquote, unquote_plus

SHORTEST = 6
"""The length below which a secret could turn up in ordinary text by chance."""

# Names are matched as lower-case words with spaces between.
_SECRET_NAME = re.compile(
    r"(token|secrets?|password|passwd|passphrase|(api|access|private|secret) ?keys?|authorization)\b"
)
_LIKELY_SECRET_NAME = re.compile(
    r"\b(keys?|pass|pwd|pat|jwt|auth|bearer|cookies?|credentials?|sig|signature)( (header|value|json|base|b))?$"
)
# Names that mention a secret but do not hold one, such as TOKEN_FILE, USE_AUTH and SORT_KEY.
_NAME_ABOUT_A_SECRET = re.compile(
    r"^(no|use|enable|disable|skip|require|allow) "
    r"|\b(public|publishable|project|sort|partition|primary|cache|gpg) keys?$"
    r"|\bidempotency|\b(file|path|dir|folder|sock|url|uri|endpoint|host|port|server|id|name|user|username|email|type|mode"
    r"|method|provider|scheme|scopes?|region|domain|issuer|audience|prefix|format|limit|length|size|ttl|timeout|expiry"
    r"|enabled|helper|command|backend|store|algorithm|encoding|model|version|env|var|address|symbol)$"
)
_PLACEHOLDER = re.compile(
    r"your[-_ ](\w+[-_ ]){0,3}(key|token)([-_ ]here)?|<.*>|x+|\*+|\[redacted(-secret)?\]|.{,2}"
    r"|password|secret|changeme|example|default|postgres|pegboard|ollama|lm-studio|not[-_ ]needed|unused|placeholder"
    r"|enabled|disabled|required|optional|bearer|oauth2|testing|undefined|true|false|yes|off|none|null|empty|auto|test",
    re.IGNORECASE,
)
_PATH_OR_URL = re.compile(
    r"(~|\.\.?|[A-Za-z]:)[/\\].*|/[A-Z]?[a-z_.-]+(/[^+=]*)?|[\w./-]+\.(json|pem|key|txt|ya?ml|p12)|[\w+]+://.*"
)
_KNOWN_TOKEN_FORMAT = re.compile(
    r"(sk-|sk_live_|gsk_|gh[pousr]_|github_pat_|glpat-|xox[abpr]-|hf_|lsv2_|AIza|eyJ)[\w.-]{20,}"
)
# People leave `/`, `?` and `#` unescaped in a password. What follows a host's colon is a port, or a variable for one.
_LOGIN = r"""[^/?#\s]*|[^/?#\s:@\[]*+:(?!\d*+[/?#,]|\$?\{)[^\s"@]{,200}+"""
_URL = re.compile(rf"://(?:(?P<login>{_LOGIN})@)?(?P<place>[^?#\s]*)(?P<query>[^\s\"']*)")
_PAIR = re.compile(r"""(?<![^\s"';,&{?=])([\w.-]++)["']?\s*[=:](?!//)\s*["']?((?:(?:Bearer|Basic) )?[^\s"';,&]+)""")
_SCHEME = re.compile(r"(Bearer|Basic|Token|Bot|ApiKey|Api-Key|Key) +(\S+)", re.IGNORECASE)

# The text that comes just before a named value. `Q` stands for a quotation mark, which JSON may have escaped.
_AFTER_NAME = re.compile(
    r"""(?<![\w.-]) (?:
        (?P<assigned>[\w.-]++) Q?\]? (?:\s*:\s*\w+\s)? \s* (?:=>|:=|:-|={1,3}|:|%3[AD]) \s*
        (?:[\[(] | [a-z](?=Q) | [|>][-+]?\s+)?  # a list, a string's prefix, or a block of YAML
      | (?P<listed>[\w.-]++) Q? [\s,]+ Q?value Q? \s*[:=] \s*  # name: A, value:
      | (?<=["']) (?P<argument>[\w.-]++) Q \s*,\s* (?=Q)  # define("A", "
      | (?P<called>[\w.-]++) (?:\(\s*|\ +) (?=Q)  # setPassword("
      | (?P<option>--?[\w-]++ | [A-Z]++_[A-Z_]++) [\ \t]+
      | (?<=<) (?P<element>[\w.-]++) >\s*
    ) Q? $""".replace("Q", r"""(?:\\*["'`])"""),
    re.VERBOSE,
)
_AFTER_SYNTAX = re.compile(
    r"""(?: (?: \bBearer | (?i:authorization)\W+\w+ ) (?:\ +|%20)
      | (?i:\bidentified\ by) \s+ \\*["']
      | \blogin\s+\S+\s+password\s+  # .netrc
      | (?:^|\s) -p ["']?  # mysql
      | (?:^|\s) (?:-u|--user)[\s=:]+ ["']? [^\s:]+ :  # curl
      | [?&]key=
    ) $""",
    re.VERBOSE,
)
_IN_LOGIN = re.compile(r"(:\\?/\\?/[^\s/:@]*:|%2F%2F[\w.-]*%3A)$")
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_VALUE_CONTINUES = re.compile(r"\w|[-./@]\w")


def could_be_ordinary(secret: str) -> bool:
    """Whether a secret could also be a common word or number, and so is redacted only where used as a credential."""
    return len(secret) < (12 if secret.isalpha() else 8 if secret.isdigit() else SHORTEST)


def stands_as_credential(text: str, start: int, end: int) -> bool:
    """Whether `text[start:end]` is the whole value of a variable, field, option or header that holds a secret."""
    before = _ESCAPED_SPACE.sub(" ", text[max(0, start - 120) : start])
    if text.startswith(("@", "%40"), end) and _IN_LOGIN.search(before):
        return True
    if _VALUE_CONTINUES.match(text, end):
        return False
    if _AFTER_SYNTAX.search(before):
        return True
    named = _AFTER_NAME.search(before)
    name = named[named.lastgroup or 0] if named else ""
    return names_a_secret(name) and name.lower() not in ("key", "keys")  # A bare "key" is usually a mapping's key.


def names_a_secret(name: str) -> bool:
    """Whether a variable, header, flag or query parameter of this name holds a credential."""
    return _certainty(name) > 0


def secrets_in(name: str, value: str) -> Iterator[str]:
    """Yield the credentials in a named value: the whole value, or parts of it such as a URL's password."""
    value = value.strip()
    yield from _as_whole_value(name, value)
    for url in _URL.finditer(value):
        yield from _in_url(url)
    # Connection strings, header lists and JSON hold named values of their own.
    for inner, part in _PAIR.findall(value):
        is_cookie = "cookie" in name.lower() and len(part) >= 12
        for form in {part, unquote(part)}:
            yield from _as_whole_value("secret" if is_cookie else inner, form)
        if name and not names_a_secret(inner):
            yield from secrets_in("", part)


def secrets_in_arguments(args: Sequence[str]) -> Iterator[str]:
    """Yield the credentials in a command's arguments, such as the value after `--token`."""
    for before, arg in pairwise(["", *args]):
        is_value = before.startswith("-") and "=" not in before and not arg.startswith("--")
        yield from secrets_in(before if is_value else "argument", arg)


@lru_cache(maxsize=1024)
def _certainty(name: str) -> int:
    """How surely a name holds a credential: 2 for certainly, 1 for probably, and 0 for not."""
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    if name == "PWD" or _NAME_ABOUT_A_SECRET.search(words):
        return 0
    return 2 if _SECRET_NAME.search(words) else 1 if _LIKELY_SECRET_NAME.search(words) else 0


def _as_whole_value(name: str, value: str) -> Iterator[str]:
    """Yield the value if its name or shape marks it as a credential, and it is not a placeholder, path or setting."""
    certainty = 2 if value.startswith("Bearer ") or _KNOWN_TOKEN_FORMAT.fullmatch(value) else _certainty(name)
    if not certainty:
        return
    if scheme := _SCHEME.fullmatch(value):
        value = scheme[2]
        if scheme[1].lower() == "basic":
            with suppress(ValueError):
                yield from _as_whole_value("password", b64decode(value).decode().partition(":")[2])
    # `--auth github` and `KEY=customer` are settings.
    is_word = certainty == 1 and "pass" not in name.lower() and re.fullmatch(r"[a-z]{,10}", value)
    is_number = "pass" not in name.lower() and re.fullmatch(r"\d{,7}", value)
    if not (is_word or is_number or _PLACEHOLDER.fullmatch(value) or _PATH_OR_URL.fullmatch(value)):
        yield value


def _in_url(url: re.Match[str]) -> Iterator[str]:
    """Yield the credentials in a URL.

    One that could also be a placeholder or an id is yielded with the text around it, so it is redacted only in a URL.
    """
    user, _, password = (url["login"] or "").partition(":")
    if password:
        whole = [secret for form in {password, unquote(password)} for secret in _as_whole_value("password", form)]
        yield from whole or [f"{user}:{password}@"]
    if _is_random(user):
        yield user
    # Hosted servers and webhooks often carry their key as a part of the path.
    for before, part in pairwise(url["place"].split("/")):
        if _is_random(part):
            yield part if _KNOWN_TOKEN_FORMAT.fullmatch(part) else f"{before}/{part}"
    for name, value in re.findall(r"[?&#;]([^=&#;?]+)=([^&#;]+)", url["query"]):
        whole = [secret for form in {value, unquote_plus(value)} for secret in _as_whole_value(name, form)]
        yield from whole
        if not whole and (names_a_secret(name) or _is_random(value)) and len(value) > 2:
            yield f"{name}={value}"


def _is_random(text: str) -> bool:
    """Whether text looks like a token: long, and switching between letters and digits more often than names do."""
    return bool(_KNOWN_TOKEN_FORMAT.fullmatch(text)) or (len(text) >= 20 and len(re.findall(r"\d[A-Za-z]", text)) >= 3)
