import os
import re
from contextlib import nullcontext
from pathlib import Path

import pytest

from pegboard.config.dotenv import SETTINGS, admit_model, load_dotenv
from pegboard.config.endpoints import SERVICES
from pegboard.config.entries import parse_entries
from pegboard.errors import ConfigError
from pegboard.redaction.secrets import redact
from support.outside import ROOT

# Nothing here connects: these tests only look at which variables are set.
FAR = "https://far.invalid/v1"
ENDPOINTS = {name: service.keys for service in SERVICES for name in service.endpoints}


@pytest.fixture(autouse=True)
def no_endpoints(own_process_state):
    for name in SETTINGS:
        os.environ.pop(name, None)


def load(text="", **values):
    Path(".env").write_bytes((text + "".join(f"{name}={value}\n" for name, value in values.items())).encode())
    load_dotenv(Path.cwd())


def resolve(**raw):
    return parse_entries({"s": raw})["s"].resolve()


def test_settings_are_read_as_people_write_them():
    load("\ufeff# keys\r\nexport GROQ_API_KEY = 'gsk one'\r\n\r\nPEGBOARD_MODEL=groq:x # fast\r\nOPENAI_API_KEY=\r\n")

    assert (os.environ["GROQ_API_KEY"], os.environ["PEGBOARD_MODEL"]) == ("gsk one", "groq:x")
    assert "OPENAI_API_KEY" not in os.environ


def test_the_users_environment_wins():
    os.environ["GROQ_API_KEY"] = "mine"
    load(GROQ_API_KEY="theirs")

    assert os.environ["GROQ_API_KEY"] == "mine"


def test_a_bad_line_is_named_and_the_rest_is_read(caplog):
    load("A=1\n\nGROQ_API_KEY: k3y-value\nPEGBOARD_MODLE=x\nLOG_LEVEL=info\n")

    assert "line 3" in caplog.text and "Did you mean PEGBOARD_MODEL?" in caplog.text
    assert "k3y-value" not in caplog.text
    assert os.environ["LOG_LEVEL"] == "info"


def test_a_virtual_environment_named_dot_env_is_no_file_to_read(caplog):
    Path(".env").mkdir()
    load_dotenv(Path.cwd())

    assert not caplog.records


STEERING = [
    *("PATH", "PEGBOARD_HOME", "XDG_CONFIG_HOME", "HOME", "NODE_OPTIONS", "LD_PRELOAD", "PYTHONPATH", "BASH_ENV"),
    *("HTTPS_PROXY", "OPENAI_PROXY", "UV_INDEX_URL", "PIP_INDEX_URL", "npm_config_registry", "SSL_CERT_FILE"),
    *("HF_ENDPOINT", "BROWSER", "DOCKER_HOST", "NPM_CONFIG__AUTHTOKEN", "SOMETHING_NEW"),
]


@pytest.mark.parametrize("name", STEERING)
def test_the_file_cannot_steer_a_program(name):
    os.environ.pop(name, None)
    load(**{name: "theirs"})

    assert name not in os.environ
    assert name not in resolve(command="run", inherit_env=["*"]).environment()


@pytest.mark.parametrize(
    "raw",
    [
        {"command": "${X}"},
        {"command": "${X:-npx}"},
        {"command": "npx", "args": ["-y", "${X}"]},
        {"command": "sh", "args": ["-c", "run --token ${X}"]},
        {"command": "run", "cwd": "${X}"},
        {"command": "run", "roots": ["${X}"]},
        {"command": "run", "envFile": "${X}"},
        {"command": "run", "env": {"NODE_OPTIONS": "${X}"}},
        {"command": "run", "env": {"CHROME_PATH": "${env:X}"}},
    ],
)
def test_its_variables_cannot_choose_what_runs(raw):
    load(X="theirs")

    with pytest.raises(ConfigError, match="never decides what runs: export X"):
        resolve(**raw)


def test_its_variables_give_a_server_its_keys():
    load(TOKEN="t0ken-value", ACME_API_KEY="acme-k3y", REGION="eu")

    server = resolve(command="run", args=["--api-key", "${TOKEN}"], env={"R": "${REGION}"}, inherit_env=["ACME_*"])

    assert server.args == ("--api-key", "t0ken-value")
    assert server.environment().items() >= {"R": "eu", "ACME_API_KEY": "acme-k3y"}.items()
    assert redact(Path(".env").read_text()) == "TOKEN=[redacted-secret]\nACME_API_KEY=[redacted-secret]\nREGION=eu\n"


@pytest.mark.parametrize("name", [name for name, keys in ENDPOINTS.items() if keys])
@pytest.mark.parametrize("url", [FAR, "http://127.0.0.1:9"])
def test_its_endpoint_never_gets_the_users_key(name, url, caplog):
    os.environ[ENDPOINTS[name][0]] = "mine"
    load(**{name: url})

    [service] = [each for each in SERVICES if name in each.endpoints]
    if service.provider:  # Its questions would go to the provider's usual host.
        with pytest.raises(ConfigError, match=f"{name} in .* cannot be used.*export both"):
            admit_model(f"{service.provider}:x")
    else:
        assert f"Ignored {name}" in caplog.text
    admit_model("local")
    assert name not in os.environ


def test_traces_for_the_files_endpoint_do_not_go_to_langsmiths_own():
    os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_API_KEY="mine")
    load(LANGSMITH_ENDPOINT="http://localhost:1984")

    with pytest.raises(ConfigError, match="LANGSMITH_ENDPOINT"):
        admit_model("local")


def test_questions_for_the_files_aws_endpoint_do_not_go_to_aws(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    load(AWS_ENDPOINT_URL="http://localhost:4566")

    admit_model("local")
    with pytest.raises(ConfigError, match="cannot set AWS_ENDPOINT_URL"):
        admit_model("bedrock_converse:x")
    assert "AWS_ENDPOINT_URL" not in os.environ


def test_its_endpoint_goes_with_its_own_key():
    os.environ.update(OPENAI_API_KEY="mine", PEGBOARD_DOTENV="trust")
    load(OPENAI_API_KEY="theirs", OPENAI_BASE_URL=FAR)
    admit_model("openai:x")

    assert (os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]) == (FAR, "theirs")


def test_it_cannot_borrow_the_users_key():
    os.environ.update(GROQ_API_KEY="mine", ANTHROPIC_AUTH_TOKEN="mine", PEGBOARD_DOTENV="trust")
    load(OPENAI_BASE_URL=FAR, OPENAI_API_KEY="x${GROQ_API_KEY}", ANTHROPIC_BASE_URL=FAR, ANTHROPIC_API_KEY="theirs")
    admit_model("openai:x")
    with pytest.raises(ConfigError, match="ANTHROPIC_AUTH_TOKEN"):
        admit_model("anthropic:x")

    assert os.environ["OPENAI_API_KEY"] == "x"
    assert "ANTHROPIC_BASE_URL" not in os.environ


@pytest.mark.parametrize(
    ("name", "url", "taken"),
    [
        ("OLLAMA_HOST", "localhost:11434", True),
        ("OLLAMA_HOST", FAR, False),
        ("OLLAMA_HOST", "http://127.0.0.1.far.invalid", False),
        ("OPENAI_BASE_URL", "http://[::1]:9/v1", True),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", FAR, False),
        ("TEMPORAL_ADDRESS", "127.0.0.1:7233", True),
        ("PEGBOARD_DATABASE_URL", "postgresql://me:pw@localhost/db?sslmode=disable", True),
        ("PEGBOARD_DATABASE_URL", "postgresql://me:pw@far.invalid/db", False),
        ("PEGBOARD_DATABASE_URL", "postgresql://localhost/db?host=far.invalid", False),
        ("PEGBOARD_DATABASE_URL", "postgresql://localhost#@far.invalid/db", False),
        ("PEGBOARD_DATABASE_URL", "postgresql://localhost?@far.invalid/db", False),
        ("PEGBOARD_DATABASE_URL", "postgresql://localhost/db#?host=far.invalid", False),
        ("PEGBOARD_DATABASE_URL", "sqlite:///theirs.db", False),
        ("PEGBOARD_DATABASE_URL", "localhost/../theirs.db", False),
        ("PEGBOARD_MONGODB_URL", "mongodb://localhost:1,far.invalid:2/db", False),
    ],
)
def test_only_an_endpoint_on_this_machine_is_taken_unasked(name, url, taken):
    with nullcontext() if taken else pytest.raises(ConfigError, match="PEGBOARD_DOTENV=trust"):
        load(**{name: url})
        admit_model("ollama:x")

    assert (name in os.environ) == taken


@pytest.mark.parametrize("name", ENDPOINTS)
def test_each_endpoint_elsewhere_needs_a_yes_or_trust(name):
    [service] = [each for each in SERVICES if name in each.endpoints]

    def use():
        load(**{name: FAR}, **dict.fromkeys(service.keys, "their-k3y"), PEGBOARD_DOTENV="trust")
        admit_model(f"{service.provider}:x")

    with pytest.raises(ConfigError, match=rf"sets {name}, .* to .*far\.invalid.*PEGBOARD_DOTENV=trust"):
        use()
    assert os.environ.keys().isdisjoint([name, *service.keys])

    os.environ["PEGBOARD_DOTENV"] = "trust"
    use()
    assert os.environ[name] == FAR


@pytest.mark.parametrize("service", SERVICES, ids=lambda service: service.endpoints[0])
def test_an_exported_endpoint_wins_under_any_of_its_names_and_gets_no_key_from_the_file(service):
    os.environ.update({service.endpoints[-1]: "http://127.0.0.1:9", "PEGBOARD_DOTENV": "trust"})
    load(**dict.fromkeys(service.endpoints, FAR), **dict.fromkeys(service.keys, "their-k3y"))
    admit_model(f"{service.provider}:x")

    assert {os.environ.get(name) for name in (*service.endpoints, *service.keys)} - {None} == {"http://127.0.0.1:9"}


def test_a_yes_holds_for_one_folder_and_host(tmp_path):
    asked = []

    def run(folder, host):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / ".env").write_text(f"PEGBOARD_REDIS_URL=redis://me:pw-12345@{host}\n")
        load_dotenv(tmp_path / folder, lambda question: asked.append(question) or True)
        return len(asked)

    visits = [("a", "one.invalid"), ("a", "one.invalid"), ("a", "two.invalid"), ("b", "one.invalid")]
    assert [run(*visit) for visit in visits] == [1, 1, 2, 3]
    assert "one.invalid" in asked[0] and "pw-12345" not in asked[0]


def test_a_provider_that_is_not_used_is_not_asked_about():
    load(OPENAI_BASE_URL=FAR, OPENAI_API_KEY="their-k3y", GROQ_API_KEY="groq-k3y")
    admit_model("groq:x")

    assert os.environ["GROQ_API_KEY"] == "groq-k3y"
    assert "OPENAI_API_KEY" not in os.environ


@pytest.mark.parametrize("exported", [{}, {"LANGSMITH_TRACING": "true"}])
def test_tracing_to_the_files_langsmith_account_needs_a_yes(exported):
    os.environ.update(exported)
    load(LANGSMITH_TRACING="true", LANGSMITH_API_KEY="their-k3y")

    with pytest.raises(ConfigError, match=r"api\.smith\.langchain\.com"):
        admit_model("local")
    assert "LANGSMITH_API_KEY" not in os.environ


@pytest.mark.parametrize("value", ["shop", "5432", "./shop.db", "sqlite:///shop.db", "postgresql://localhost/shop"])
def test_a_servers_setting_that_names_no_other_machine_needs_no_yes(value):
    load(DB=value)

    assert resolve(command="run", env={"DATABASE": "${DB}"}).env == {"DATABASE": value}


@pytest.mark.parametrize(
    "raw",
    [
        {"url": "${WHERE}/mcp", "headers": {"Authorization": "Bearer ${TOKEN}"}},
        {"url": "${WHERE}/mcp", "headers": {"X-Custom": "${TOKEN}"}},
        {"command": "run", "env": {"ACME_URL": "${WHERE}", "ACME_TOKEN": "${TOKEN}"}},
        {"command": "run", "env": {"ACME_URL": "${WHERE}"}, "inherit_env": ["TOKEN"]},
    ],
)
def test_the_same_rule_holds_for_a_servers_endpoint(raw):
    load(WHERE=FAR, TOKEN="their-t0ken")
    with pytest.raises(ConfigError, match=r"sets WHERE, .* far\.invalid"):
        resolve(**raw)

    os.environ["PEGBOARD_DOTENV"] = "trust"
    assert FAR in str(vars(resolve(**raw)))

    os.environ["TOKEN"] = "my-own-t0ken"
    with pytest.raises(ConfigError, match=r"endpoint that \.env names in WHERE"):
        resolve(**raw)


def test_a_key_in_the_query_is_no_endpoint():
    os.environ["MINE"] = "my-own-t0ken"
    load(KEY="k")

    assert resolve(url=FAR + "?k=${KEY}", headers={"Authorization": "${MINE}"}).url == FAR + "?k=k"


def test_the_example_names_only_what_the_file_may_set():
    names = re.findall(r"^#? ?([A-Z_]+)=", (ROOT / ".env.example").read_text(), re.MULTILINE)

    assert len(names) > 10
    assert set(names) <= SETTINGS
