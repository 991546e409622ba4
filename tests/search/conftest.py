import pytest

from support.search import need_search_model


@pytest.fixture(scope="session")
def search_model():
    need_search_model()
