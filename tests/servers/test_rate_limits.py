"""A server's `rate_limit`, in one process and across replicas."""

import time

import pytest

from support.redis import RedisServer

pytestmark = pytest.mark.slow


def passes(board, count):
    return [not board.call_tool("s__echo").is_error for _ in range(count)]


def test_all_users_spend_one_quota_and_a_long_wait_is_refused(board_of, faulty):
    board = board_of(faulty.entry(rate_limit="2/hour"))
    assert passes(board.for_user("ann"), 1) == passes(board, 1) == [True]

    refused = board.for_user("bob").call_tool("s__increment")

    assert "`rate_limit` of 2/hour, so the call was not sent. Try again in 3" in refused.text
    assert faulty.lines("calls") == ["echo", "echo"]


def test_a_short_wait_is_waited_out(board_of, faulty):
    board = board_of(faulty.entry(rate_limit="2/second"))
    board.list_tools()
    began = time.monotonic()

    assert passes(board, 3) == [True] * 3
    assert time.monotonic() - began > 0.9


def test_replicas_share_a_quota_and_keep_their_own_while_redis_is_down(board_of, faulty, monkeypatch, caplog):
    monkeypatch.setattr("pegboard.servers.rate_limit.REDIS_RETRY_SECONDS", 0)
    with RedisServer(password="pass-6e2f91c4") as redis:
        monkeypatch.setenv("PEGBOARD_REDIS_URL", redis.url)
        one, two = (board_of(faulty.entry(rate_limit="3/hour")) for _ in range(2))
        assert passes(one, 2) + passes(two, 2) == [True, True, True, False]

        redis.stop()
        assert passes(two, 3) == [True, True, False]

        redis.start()
        assert passes(two, 2) + passes(one, 2) == [True, True, True, False]
    assert "Redis is down" in caplog.text
    assert redis.password not in caplog.text
