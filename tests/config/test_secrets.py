import base64
import json
import logging
import os
import random
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pegboard._text import visible
from pegboard.config.entries import parse_entries
from pegboard.redaction.secrets import REDACTED, get_logger, redact, redact_json, remember

SECRET = 'p@ss w0rd/"é+&x'
HOST = "127.0.0.1:9"


def know(**raw):
    return parse_entries({"s": raw if "url" in raw else {"command": "run", **raw}})["s"]


@pytest.mark.parametrize(
    "raw",
    [
        {"url": f"http://me:hunter22@{HOST}/"},
        {"url": f"http://me:%68unter22@{HOST}/"},
        {"url": f"http://{HOST}/?a=1&access_token=hunter22"},
        {"url": f"http://{HOST}/?apiKey=hunter22#x"},
        {"url": f"http://{HOST}/", "headers": {"Authorization": "Bearer hunter22"}},
        {"url": f"http://{HOST}/", "headers": {"Authorization": "Basic " + base64.b64encode(b"me:hunter22").decode()}},
        {"url": f"http://{HOST}/", "headers": {"X-Api-Key": "hunter22"}},
        {"url": f"http://{HOST}/", "headers": {"Cookie": "theme=dark; token=hunter22"}},
        {"url": f"http://{HOST}/", "oauth": {"client_secret": "hunter22"}},
        {"env": {"GITHUB_PERSONAL_ACCESS_TOKEN": "hunter22"}},
        {"env": {"PGPASSWORD": "hunter22"}},
        {"env": {"API_KEY_PROD": "hunter22"}},
        {"env": {"DATABASE_URL": f"postgresql://me:hunter22@{HOST}/db"}},
        {"env": {"DSN": "Server=x;Password=hunter22;Port=1"}},
        {"env": {"HEADERS": '{"Authorization": "Bearer hunter22", "Version": "1"}'}},
        {"env": {"OTLP_HEADERS": "a=b,Authorization=Bearer%20hunter22"}},
        {"args": ["--api-key", "hunter22"]},
        {"args": ["--token=hunter22"]},
        {"args": ["--header", "Authorization: Bearer hunter22"]},
        {"args": ["--header=X-Api-Key:hunter22"]},
        {"args": ["-e", "SLACK_TOKEN=hunter22"]},
        {"args": [f"redis://:hunter22@{HOST}"]},
    ],
)
def test_a_secret_in_an_entry_is_known(raw):
    know(**raw)

    assert redact("it was hunter22.") == "it was [redacted-secret]."


@pytest.mark.parametrize("password", ["Tr0ub#dor9x", "Zq81/kk2Lm", "wh4t?ever7"])
def test_a_password_that_its_url_does_not_escape_is_known(password):
    know(env={"DATABASE_URL": f"postgresql://me:{password}@{HOST}/db"})

    assert redact(f"it was {password}.") == f"it was {REDACTED}."


ORDINARY = {
    "REGISTRY": "http://registry.example:4873/packages/@acme/tools",
    "DEBUG": "true",
    "LOG_LEVEL": "warning",
    "MEMORY_FILE_PATH": "/home/me/memory.json",
    "GOOGLE_APPLICATION_CREDENTIALS": "/Users/me/creds",
    "SSH_KEY": "~/.ssh/id_ed25519",
    "TOKEN_FILE": "token.txt",
    "MAX_TOKENS": "100000",
    "TOKENIZERS_PARALLELISM": "disabled",
    "AUTH_MODE": "interactive",
    "AUTH_SERVER": "login.example",
    "JIRA_PROJECT_KEY": "PLATFORM",
    "KEYBOARD": "dvorak-uk",
    "GIT_AUTHOR_NAME": "Ada Lovelace",
    "OPENAI_API_KEY": "ollama",
    "POSTGRES_PASSWORD": "postgres",
    "TOKEN_URL": "https://login.example/token",
    "API_KEY": "your-api-key-here",
}


def test_ordinary_values_are_no_secrets():
    commit = "9fceb02d0ae598e95dc970b74767f19372d61af8"
    args = ["--no-auth", "projects", "--auth", "github", "ghcr.io/x/auth-token:latest", f"https://x.example/{commit}/a"]
    know(env=ORDINARY, args=args)
    know(url=f"http://postgres:postgres@{HOST}/mcp?profile=reading", headers={"Accept": "application/json"})
    text = " ".join([*ORDINARY.values(), *args[:-1], commit, "latest reading application/json", HOST])

    assert redact(text) == text


def test_a_weak_password_or_a_key_in_a_path_is_hidden_in_its_url():
    url = f"http://me:pw@{HOST}/s/Zm9v1a2b3c4d5e6f7g8h9i0j/mcp?token=abc"
    know(url=url)

    assert redact(f"{url} pw abc") == f"http://{REDACTED}{HOST}/{REDACTED}/mcp?token={REDACTED} pw abc"


def test_variables_are_known_once_filled():
    os.environ["PLAIN"] = "from-the-shell"
    know(env={"A_TOKEN": "${PLAIN}", "B": "${user:api_key}", "C": "${user:city}"}).resolve(
        {"api_key": "from-a-user", "city": "Chennai"}
    )

    assert redact("from-the-shell from-a-user Chennai") == "[redacted-secret] [redacted-secret] Chennai"


def test_the_environments_keys_are_known_even_when_set_late():
    assert redact("l4te-value") == "l4te-value"
    os.environ["ACME_API_KEY"] = "l4te-value"

    assert redact("l4te-value") == "[redacted-secret]"


@pytest.mark.parametrize(
    "encode",
    [
        *(str, quote, quote_plus, lambda s: quote(s, safe="")),
        *(lambda s: json.dumps(s)[1:-1], lambda s: json.dumps(json.dumps(s))[3:-3], lambda s: repr(s)[1:-1]),
        lambda s: repr(s.encode())[2:-1],
    ],
)
def test_encoded_forms(encode):
    remember(SECRET)

    assert redact(f"<{encode(SECRET)}>") == "<[redacted-secret]>"


@pytest.mark.parametrize("before", ["", "a", "ab", "me:"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_base64_at_any_offset(before, encode):
    remember(SECRET)
    encoded = encode(f"{before}{SECRET}!".encode()).decode()

    assert len(redact(encoded).replace("[redacted-secret]", "")) <= 8


def test_overlapping_secrets_leave_no_piece():
    for secret in ("abcdef12", "ef12ghij", "abcdef"):
        remember(secret)

    assert redact("-abcdef12ghij-") == "-[redacted-secret]-"


def test_thousands_of_secrets_from_many_threads():
    rng = random.Random(1)
    tokens = [rng.randbytes(16).hex() for _ in range(2000)]

    def use(token):
        remember(token)
        return redact(f"é\ud800 {token}.")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(use, tokens)) == {"é\ud800 [redacted-secret]."}
    assert redact(" ".join(tokens)) == " ".join(["[redacted-secret]"] * 2000)


def test_json_is_copied_only_when_it_holds_a_secret():
    remember("hunter22")
    clean, dirty = {"a": [1, None, "fine"]}, {"hunter22": [{"b": "x hunter22"}, 2]}

    assert redact_json(clean) is clean
    assert redact_json(dirty) == {"[redacted-secret]": [{"b": "x [redacted-secret]"}, 2]}
    assert "hunter22" in dirty


def test_logs_and_their_tracebacks(caplog):
    remember("hunter22")
    try:
        raise OSError("hunter" + "22")
    except OSError as error:
        get_logger("pegboard.test").log(logging.ERROR, "100%% of %s", error, exc_info=True)

    assert "100% of [redacted-secret]" in caplog.text and "OSError: [redacted-secret]" in caplog.text
    assert "hunter22" not in caplog.text


def test_hidden_characters_are_spelled_out():
    assert visible("a\x1b[2J\rb\u202ec\U000e0041\r\n\té👩\u200d💻") == (
        "a\\x1b[2J\\rb\\u202ec\\U000e0041\n\té👩\u200d💻"
    )


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_no_control_character_survives(text):
    assert not any(char < " " or "\x7f" <= char <= "\x9f" for char in visible(text).replace("\n", "").replace("\t", ""))
