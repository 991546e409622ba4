import os

import pytest

from pegboard.config import dotenv
from pegboard.redaction import secrets


@pytest.fixture(autouse=True)
def own_process_state(monkeypatch, tmp_path):
    """Secrets and `.env` values are process-wide, so each test gets its own, and a folder to stand in."""
    monkeypatch.setattr(secrets, "_known", secrets._Known())
    monkeypatch.chdir(tmp_path)
    before = dict(os.environ)
    yield
    dotenv.supplied.clear()
    dotenv._deferred.clear()
    dotenv.loaded_from = None
    os.environ.clear()
    os.environ.update(before)
