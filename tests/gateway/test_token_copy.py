"""The gateway's copy of the stored tokens, when the store is slow or away."""

import anyio
import pytest

from pegboard.errors import StoreError
from pegboard.gateway import identity
from pegboard.gateway.identity import StoredTokens
from pegboard.gateway.refusals import Unavailable
from pegboard.store import Store

pytestmark = pytest.mark.anyio


@pytest.fixture
def store():
    with Store() as opened:
        yield opened


async def test_a_copy_that_cannot_be_renewed_is_trusted_only_briefly(store, monkeypatch):
    def fail(**_):
        raise StoreError("It is away.")

    token, copy = store.tokens.add("ada"), StoredTokens(store)
    monkeypatch.setattr(identity, "TRUSTED_SECONDS", 600)
    await copy.find(token)
    with monkeypatch.context() as outage:
        outage.setattr(store.tokens, "list", fail)
        assert (await copy.find(token)).user == "ada"
        monkeypatch.setattr(identity, "TRUSTED_SECONDS", 0)
        with pytest.raises(Unavailable):
            await copy.find(token)

    assert (await copy.find(token)).user == "ada"


async def test_many_unknown_tokens_at_once_share_their_reads(store, monkeypatch):
    reads, copy = [], StoredTokens(store)
    monkeypatch.setattr(store.tokens, "list", lambda **_: reads.append(1) or [])

    async with anyio.create_task_group() as group:
        for number in range(200):
            group.start_soon(copy.find, f"pegboard_{number}")

    assert 1 <= len(reads) <= 2
