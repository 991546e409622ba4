"""Which JWTs are taken, and how the issuer's keys are followed."""

import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from pegboard.errors import ConfigError
from pegboard.gateway import issuer as settings
from pegboard.gateway.issuer import Issuer
from pegboard.gateway.refusals import Refusal, Unavailable
from support.team import AUDIENCE, KeyServer

pytestmark = pytest.mark.anyio


@pytest.fixture
def keys():
    with KeyServer() as server:
        yield server


@pytest.fixture
def issuer(keys):
    return Issuer(keys.url, AUDIENCE)


async def test_a_token_gives_its_user_groups_and_client(keys, issuer):
    found = await issuer.verify(keys.token("ada", groups=["ops", "eng"], azp="editor", aud=["other", AUDIENCE]))
    single = await issuer.verify(keys.token("ada", groups="eng", iat=time.time() + 20, nbf=time.time() + 20))

    assert (found.subject, found.claims["groups"], found.client_id) == ("ada", ("eng", "ops"), "editor")
    assert single.claims["groups"] == ("eng",)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"exp": 1}, "expired"),
        ({"exp": None}, "no `exp`"),
        ({"exp": "tomorrow"}, "not valid"),
        ({"nbf": 2**40}, "not valid yet"),
        ({"aud": "another"}, "another audience"),
        ({"aud": None}, "no `aud`"),
        ({"iss": "https://issuer.test"}, "another issuer"),
        ({"iss": None}, "another issuer"),
        ({"sub": None}, "no `sub`"),
        ({"sub": ""}, "not valid"),
        ({"sub": 7}, "not valid"),
        ({"groups": [{"name": "eng"}]}, "not a list of names"),
        ({"key": ec.generate_private_key(ec.SECP256R1())}, "not signed with any"),
        ({"key_id": "unknown"}, "not signed with any"),
    ],
)
async def test_a_token_with_one_thing_wrong_is_refused(keys, issuer, changes, reason):
    with pytest.raises(Refusal, match=reason) as refused:
        await issuer.verify(keys.token("ada", **changes))

    assert refused.value.status == 401


async def test_a_token_that_is_unsigned_or_no_jwt_is_refused(keys, issuer):
    claims, header = keys.claims("ada"), {"kid": keys.key_id}
    stripped = keys.token("ada").rpartition(".")[0] + "."
    for token in (
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, "s" * 32, "HS256", header),
        stripped,
        "é.a.b",
        "",
    ):
        with pytest.raises(Refusal):
            await issuer.verify(token)


async def test_a_remembered_token_still_expires(keys, issuer, monkeypatch):
    token, now = keys.token("ada"), time.time()
    await issuer.verify(token)
    monkeypatch.setattr(time, "time", lambda: now + 3601)

    with pytest.raises(Refusal, match="expired") as refused:
        await issuer.verify(token)
    assert refused.value.user == "ada"


@pytest.mark.parametrize(
    ("make_key", "algorithm"),
    [
        (lambda: rsa.generate_private_key(65537, 2048), "RS256"),
        (lambda: rsa.generate_private_key(65537, 2048), "PS384"),
        (ed25519.Ed25519PrivateKey.generate, "EdDSA"),
    ],
)
async def test_a_new_key_works_at_once_and_the_old_one_stops(keys, issuer, make_key, algorithm):
    await issuer.verify(old := keys.token("ada"))
    keys.rotate(make_key(), algorithm)

    assert (await issuer.verify(keys.token("grace"))).subject == "grace"
    with pytest.raises(Refusal):
        await issuer.verify(old)


async def test_a_withdrawn_key_stops_although_no_token_has_a_new_one(keys, issuer, monkeypatch):
    await issuer.verify(old := keys.token("ada"))
    keys.rotate()
    monkeypatch.setattr(settings, "REFRESH_SECONDS", 0)

    await issuer.verify(old)  # This starts the fetch, and does not wait for it.
    await issuer._fetching
    with pytest.raises(Refusal):
        await issuer.verify(old)


async def test_an_issuer_that_is_down_stops_only_those_whose_keys_were_never_fetched(keys, issuer):
    keys.down = True
    with pytest.raises(Unavailable):
        await issuer.verify(keys.token("ada"))
    keys.down = False
    await issuer.verify(keys.token("ada"))
    keys.down = True
    await issuer.refresh()

    assert "502" in issuer.problem
    assert (await issuer.verify(keys.token("grace"))).subject == "grace"


async def test_unknown_keys_cause_few_fetches(keys, issuer, monkeypatch):
    monkeypatch.setattr(settings, "FETCH_WINDOW_SECONDS", 600)
    for number in range(20):
        with pytest.raises(Refusal):
            await issuer.verify(keys.token("ada", key_id=str(number)))

    assert keys.fetches == settings.MAX_FETCHES


async def test_an_issuer_is_found_by_rfc_8414_and_whatever_the_last_slash(keys):
    keys.metadata_path, keys.calls_itself = "/.well-known/oauth-authorization-server/realm", keys.url + "/"
    issuer = Issuer(keys.url, AUDIENCE)

    assert (await issuer.verify(keys.token("ada"))).subject == "ada"
    assert issuer.url == keys.calls_itself


async def test_an_issuer_that_has_another_name_is_reported(keys, issuer):
    keys.calls_itself = "https://issuer.test"
    await issuer.refresh()

    assert "calls itself 'https://issuer.test'" in issuer.problem


@pytest.mark.parametrize(
    "url", ["http://issuer.test", "issuer.test", "", "https://issuer.test/.well-known/x", "http://["]
)
def test_an_address_that_cannot_be_trusted_or_used_is_refused(url):
    with pytest.raises(ConfigError, match="--issuer"):
        Issuer(url, AUDIENCE)
