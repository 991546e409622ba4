import httpx
import pytest

from support.pages import TOKEN

pytestmark = pytest.mark.slow


def test_a_message_to_a_thread_that_another_process_holds_is_refused(site):
    lease = site.board.store.leases.take("t")

    response = httpx.post(
        f"{site.url}/chat/ask?thread=t", json={"question": "Hi"}, headers={"Authorization": f"Bearer {TOKEN}"}
    )

    lease.release()
    assert (response.status_code, "working in another process" in response.text, site.loads) == (409, True, 0)
