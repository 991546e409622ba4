import pytest

from support.gateway import NEW, OLD, config, served


@pytest.fixture(scope="package")
def gateway(tmp_path_factory):
    """One gateway on HTTP, over a server of each era and a toolkit."""
    folder = tmp_path_factory.mktemp("gateway")
    path = config(folder, old=OLD | {"deny": ["echo"], "host_roots": True}, new=NEW | {"host_roots": True})
    with served(folder, "--config", path, "--toolkit", "math") as running:
        yield running
