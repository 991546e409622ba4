"""The real cause of a provider's error, from the words that providers use."""

import json

import pytest

from pegboard.agent.models import load_model
from pegboard.agent.models.failures import TooLongError
from pegboard.errors import ModelError, UnusableModelError
from support.providers import Turn, fail


def refused(provider, turn, **options):
    provider.default = turn
    with pytest.raises(ModelError) as caught:
        load_model("openrouter:test", options={"max_retries": 0}, **options).invoke("Hi")
    return caught.value


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        (fail(429, code="credit_balance_exhausted"), "no credit left"),
        (fail(429, code="billing_not_active"), "no active billing"),
        (fail(429, code="project_spend_limit_exceeded"), "spend limit"),
        (fail(400, "Your credit balance is too low to access the API."), "no credit left"),
        (fail(402, "This needs more credits, or fewer max_tokens. You can only afford 1234."), "to 1234 or less"),
    ],
)
def test_money_is_not_taken_for_a_rate_limit(turn, cause, provider):
    error = refused(provider, turn)

    assert isinstance(error, UnusableModelError) and cause in str(error)


@pytest.mark.parametrize("status", [400, 200])
@pytest.mark.parametrize(
    "raw", ["Bad schema", json.dumps({"error": {"message": "Bad schema"}}), {"message": "Bad schema"}]
)
def test_openrouter_gives_its_providers_reason(status, raw, provider):
    turn = fail(status, "Provider returned error", metadata={"raw": raw, "provider_name": "Acme"})

    assert ": Acme said: Bad schema. " in str(refused(provider, turn))


def test_a_gateways_page_gives_its_title(provider):
    page = Turn(status=502, raw=b"<html><head><title>502 Bad Gateway</title></head><body>...</body></html>")

    assert "(502): 502 Bad Gateway. Try again later." in str(refused(provider, page))


@pytest.mark.parametrize(
    ("said", "window", "used"),
    [
        ("This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.", 8192, 9000),
        (
            "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.",
            8192,
            9000,
        ),
        (
            "This model's maximum context length is 8192 tokens. However, you requested 500 output tokens and your "
            "prompt contains at least 9000 input tokens.",
            8192,
            9000,
        ),
        (
            "Input tokens exceed the configured limit of 272,000 tokens. Your messages resulted in 300,000 tokens.",
            272_000,
            300_000,
        ),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000, 210_000),
        ("The input token count (9000) exceeds the maximum number of tokens allowed (8192).", 8192, 9000),
        ("Prompt contains 9000 tokens, too large for model with 8192 maximum context length", 8192, 9000),
        ("request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it", 4096, 9000),
        ("The model is loaded with context length of only 4096 tokens, which is not enough.", 4096, None),
        ("This model's maximum prompt length is 8192 but the request contains 9000 tokens.", 8192, 9000),
        ("Request too large for model `x` on tokens per minute (TPM): Limit 8000, Requested 9000", 8000, 9000),
        ("Input is too long for requested model.", None, None),
    ],
)
def test_an_overflow_carries_the_sizes_that_it_names(said, window, used, provider):
    error = refused(provider, fail(400, said))

    assert isinstance(error, TooLongError) and (error.window, error.used) == (window, used)


def test_a_temperature_out_of_range_is_the_users_to_correct(provider):
    error = refused(provider, fail(400, "Invalid 'temperature': expected a value <= 2."), temperature=3)

    assert "<= 2" in str(error) and len(provider.requests) == 1


def test_fields_that_a_server_does_not_know_are_replaced_once(provider):
    def answer(body):
        if "stream_options" in body:
            return fail(422, "Extra inputs are not permitted: stream_options")
        return (
            fail(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.") if "max_tokens" in body else "Hi"
        )

    provider.default = answer
    model = load_model("openai:test", max_tokens=9)

    assert [model.invoke("Hi", stream=True).text for _ in range(2)] == ["Hi", "Hi"]
    assert len(provider.requests) == 4 and provider.requests[-1]["max_completion_tokens"] == 9
