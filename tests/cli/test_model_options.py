"""The clouds by name, and `--option`."""

import pytest
import typer

from pegboard.cli.options import model_options
from support.providers import call, echo
from support.terminal import pegboard

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("model", "option", "signs"),
    [
        ("azure_openai:mine", "reasoning_effort=low", ["'effort': 'low'", "'store': False"]),
        ("bedrock_converse:us.anthropic.claude-haiku-4-5", "top_p=0.5", ["'topP': 0.5", "cachePoint"]),
        ("google_genai:gemini-3.5-flash", "seed=7", ["'seed': 7"]),
    ],
)
def test_a_cloud_works_by_name(model, option, signs, provider):
    provider.script = [call("add", a=10, b=20), "It is 30."]

    done = pegboard("ask", "-m", model, "--option", option, "--system", "Be brief.", "10 + 20?")

    assert (done.returncode, done.stdout) == (0, "It is 30.\n")
    assert done.stderr.splitlines() == ["→ add(a=10, b=20)", "← add: 30"]
    assert [sign for sign in signs if sign not in str(provider.requests[-1])] == []


def test_a_batch_takes_options(provider, tmp_path):
    provider.default = echo
    (tmp_path / "in.txt").write_text("Hi\n")

    assert pegboard("batch", "in.txt", "-o", "out.jsonl", "--option", "seed=7").returncode == 0
    assert provider.requests[0]["seed"] == 7


def test_a_value_is_json_or_else_text():
    typed = ["a=1", "b = low", "c=False", 'd={"x": [1]}', "d.y=x=y", 'e="7"', "f=NaN"]

    assert model_options(typed) == {"a": 1, "b": "low", "c": False, "d": {"x": [1], "y": "x=y"}, "e": "7", "f": "NaN"}


@pytest.mark.parametrize("typed", [["low"], ["=1"], ["a="], ["a={x: 1}"], ["a=1", "a.b=2"]])
def test_a_mistyped_option_is_refused(typed):
    with pytest.raises(typer.BadParameter):
        model_options(typed)
