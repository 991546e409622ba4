"""Tell a credential from an ordinary value, by its name and its shape."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote, unquote_plus

SHORTEST = 6
"""A shorter secret would match ordinary words and numbers."""

_SECRET_WORD = re.compile(
    r".*(token|secrets?|password|passwd|passphrase|apikey|accesskey|privatekey|secretkey)"
    r"|keys?|pass|pwd|pat|jwt|auth|authorization|bearer|cookies?|credentials?|sig|signature"
)
# A name that ends so says something about a secret, and holds none: TOKEN_FILE, AUTH_MODE, SSH_AUTH_SOCK.
_ABOUT = re.compile(
    r"file|path|dir|folder|sock|url|uri|endpoint|host|port|id|name|user|username|email|type|mode|method|provider|scheme"
    r"|scopes?|region|domain|issuer|audience|prefix|format|limit|length|size|ttl|timeout|expiry|enabled|helper|command"
    r"|backend|store|algorithm|version|env|var"
)
_ORDINARY_KEY = re.compile(r"(public|publishable|project|sort|partition|primary|cache|idempotency|gpg) keys?$")
_PLACEHOLDER = re.compile(
    r"(your|my)[-_ ]?(\w+[-_ ])?(api[-_ ]?)?(key|token)([-_ ]here)?|<.*>|x+|\*+|\[redacted\]"
    r"|password|secret|changeme|example|default|postgres|pegboard|ollama|lm-studio|not[-_ ]needed|unused|placeholder"
    r"|enabled|disabled|required|optional|bearer|testing|undefined",
    re.IGNORECASE,
)
_PATH = re.compile(r"(~|\.\.?|[A-Za-z]:)[/\\].*|(/[a-z_.][\w.@ -]*){2,}/?")
_ISSUED = re.compile(r"(sk-|sk_live_|gsk_|gh[pousr]_|github_pat_|glpat-|xox[abpr]-|hf_|lsv2_|AIza|eyJ)[\w.-]{20,}")
_URL = re.compile(r"://(?:(?P<login>[^/?#\s]*)@)?[^/?#\s]*(?P<path>[^?#\s]*)(?P<query>\S*)")
_PAIR = re.compile(r"""(?<![\w.-])([\w.-]+)["']?\s*[=:]\s*["']?((?:(?:Bearer|Basic) )?[^\s"';,&]+)""")
_SCHEME = re.compile(r"(?:Bearer|Basic|Token|Bot|ApiKey|Api-Key|Key) +(\S+)", re.IGNORECASE)


def names_a_secret(name: str) -> bool:
    """Whether a variable, header, flag or query parameter of this name holds a credential."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or name in ("PWD", "OLDPWD") or _ABOUT.fullmatch(words[-1]) or _ORDINARY_KEY.search(" ".join(words)):
        return False
    return any(map(_SECRET_WORD.fullmatch, words))


def secrets_in(name: str, value: str) -> Iterator[str]:
    """The credentials in a named value: all of it, or a part such as a URL's password."""
    value = value.strip()
    for url in _URL.finditer(value):
        yield from _in_url(url, is_webhook="hook" in f"{name} {value}".lower())
    if names_a_secret(name) or _ISSUED.fullmatch(value):
        yield from whole_secret(value)
    if "cookie" in name.lower():
        yield from (part for _, part in _PAIR.findall(value) if len(part) >= 12)
    # Connection strings, header lists and JSON hold named values of their own.
    for inner, part in _PAIR.findall(value):
        if names_a_secret(inner):
            yield from whole_secret(part)
            yield from whole_secret(unquote(part))


def secrets_in_arguments(args: Sequence[str]) -> Iterator[str]:
    for before, arg in zip(["", *args], args, strict=False):
        is_value = before.startswith("-") and "=" not in before and not arg.startswith("-")
        yield from secrets_in(before if is_value else "", arg)


def whole_secret(value: str) -> Iterator[str]:
    """A value that stands where a credential does, unless it plainly is none."""
    if scheme := _SCHEME.fullmatch(value):
        value = scheme[1]
    is_count = value.isdigit() and len(value) < 8
    if len(value) < SHORTEST or is_count or _PLACEHOLDER.fullmatch(value) or _PATH.fullmatch(value):
        return
    if not re.match(r"[\w+]+://", value):
        yield value


def _in_url(url: re.Match[str], *, is_webhook: bool) -> Iterator[str]:
    user, _, password = (url["login"] or "").partition(":")
    if password:
        # With its neighbours, so that even a password that is a common word is hidden where it is a password.
        yield f"{user}:{password}@"
        yield f"{unquote(user)}:{unquote(password)}" if len(user + password) >= 10 else f"{user}:{password}@"
        if password != user:
            yield from whole_secret(password)
            yield from whole_secret(unquote(password))
    if _is_random(user):
        yield user
    # Hosted servers and webhooks often carry their key as a part of the path.
    yield from (part for part in url["path"].split("/") if _is_random(part, 20 if is_webhook else 32))
    for name, value in re.findall(r"[?&#;]([^=&#;?]+)=([^&#;]+)", url["query"]):
        if names_a_secret(name) or _is_random(value):
            yield from whole_secret(value)
            yield from whole_secret(unquote_plus(value))


def _is_random(text: str, length: int = 24) -> bool:
    """Long, and changing between letters and digits more often than names do."""
    return bool(_ISSUED.fullmatch(text)) or (len(text) >= length and len(re.findall(r"\d[A-Za-z]", text)) >= 3)
