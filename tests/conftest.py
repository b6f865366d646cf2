import os
import uuid

import hypothesis
import psycopg
import pytest

from tests import peers

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres_server():
    with peers.postgresql() as (url, _):
        yield url


@pytest.fixture
def postgres_url(postgres_server):
    """Of a new, empty database."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server.rpartition('/')[0]}/{name}"


@pytest.fixture(params=["sqlite", "postgresql"])
def database_line(request):
    """The line of configuration that picks a new, empty database."""
    if request.param == "sqlite":
        return ""
    return f'database_url = "{request.getfixturevalue("postgres_url")}"\n'


@pytest.fixture
def shared():
    if not (peers.SHARED / "photographs" / "index.csv").exists():
        pytest.skip("the labelled research photographs are not beside this checkout")
    return peers.SHARED
