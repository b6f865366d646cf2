import os
import uuid
from contextlib import ExitStack

import cv2
import hypothesis
import PIL.Image
import psycopg
import pytest

from fundus_node.store.database import open_store
from tests import peers
from tests.clinic import Clinic
from tests.photographs import retina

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


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    """A large white cup is painted into the eyes that are labelled as glaucoma."""
    folder, lines = tmp_path_factory.mktemp("data"), ["file,source,split,laterality,glaucoma,view"]
    for split in ("train", "val", "test"):
        for side in "LR":
            for glaucoma in (0, 1):
                eye = retina(448).copy()
                if glaucoma:
                    cv2.ellipse(eye, (72, 205), (24, 30), 0, 0, 360, (255, 245, 205), -1)
                name = f"<b>{split}-{side}{glaucoma}.png"
                PIL.Image.fromarray(eye if side == "L" else eye[:, ::-1]).save(folder / name)
                lines.append(f"{name},<i>clinic,{split},{side},{glaucoma}")
    PIL.Image.new("RGB", (60, 40), "tan").save(folder / "small.png")
    lines.append("small.png,other,train,,,external_eye")
    (folder / "index.csv").write_text("\n".join(lines))
    return folder / "index.csv"


@pytest.fixture
def open_clinic(tmp_path, database_line):
    """Takes more tables of configuration. Its `node` is not started."""
    with ExitStack() as stack:

        def opened(tables=""):
            node = peers.Node(tmp_path, tables, database_line)
            clinic = Clinic(node.config, stack.enter_context(open_store(node.config, create=True)))
            clinic.node = node
            return clinic

        yield opened
