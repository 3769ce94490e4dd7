import pytest

from servers import Server
from unsmear_client import Client

TOKEN = "s3cret+/?~"  # its base64 and base64url differ


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), token=TOKEN) as running:
        running.http.headers["Authorization"] = f"Bearer {TOKEN}"
        yield running


@pytest.fixture
def client(server):
    with Client(server.url, TOKEN) as connected:
        yield connected
