"""The demo's stage: a real node in a temporary folder, with a camera and a PACS on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydicom import Dataset, dcmread
from pynetdicom import evt
from pynetdicom.events import Event
from pynetdicom.presentation import build_context

from fundus_node.config import Destination, load_config
from fundus_node.dicom.sr import SR_CLASSES
from fundus_node.errors import PeerError
from fundus_node.node import network
from fundus_node.store import jobs, queries, status
from fundus_node.store.database import open_store

_HOST = "127.0.0.1"
_ROLES = ("--role=receiver", "--role=worker", "--role=forwarder")
_PATIENCE_SECONDS = 60
_CONFIG = """
data_dir = "data"
device = "cpu"
workers = 1
dicom = {{ port = {node} }}
destinations = [{{ name = "pacs", ae_title = "PACS", host = "127.0.0.1", port = {pacs} }}]
"""


@dataclass(frozen=True)
class Result:
    path: Path
    record: dict[str, Any]
    report: Dataset | None  # as the PACS received it


def rehearse(samples: Sequence[Path]) -> list[Result]:
    reports: dict[str, Dataset] = {}

    def keep(event: Event) -> int:
        reports[event.dataset.SOPInstanceUID] = event.dataset
        return 0

    pacs = network.application("PACS").start_server(
        (_HOST, 0),
        block=False,
        contexts=[build_context(SR_CLASSES[0])],
        evt_handlers=[(evt.EVT_C_STORE, keep)],
    )
    assert pacs
    # A real node's settings, which name its store, must not reach this one.
    for name in [name for name in os.environ if name.upper().startswith("FUNDUS_NODE_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="fundus-node-demo-") as folder:
        settings, log = Path(folder, "node.toml"), Path(folder, "node.log")
        settings.write_text(_CONFIG.format(node=_free_port(), pacs=pacs.server_address[1]))
        config = load_config(settings)
        with log.open("w") as errors:
            node = subprocess.Popen(
                [sys.executable, "-m", "fundus_node", "serve", "--config", settings, *_ROLES],
                stderr=errors,
            )

        def wait_until(done: Callable[[], bool]) -> None:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not done():
                if node.poll() is not None or time.monotonic() > deadline:
                    raise PeerError(f"the demo's node did not answer. Its log:\n{log.read_text()}")
                time.sleep(0.05)

        try:
            wait_until(lambda: '"event": "ready"' in log.read_text())
            uids = _send(samples, config.dicom.ae_title, config.dicom.port)
            with open_store(config, create=False) as database:
                wait_until(
                    lambda: not jobs.waiting(database) and not status.delivery_backlogs(database)
                )
                records = {r["sop_instance_uid"]: r for r in queries.audit(database).records}
        finally:
            node.terminate()
            node.wait()
            pacs.shutdown()
    return [
        Result(path, records[uid], reports.get(records[uid]["sr_uid"]))
        for path, uid in zip(samples, uids, strict=True)
    ]


def _send(samples: Sequence[Path], ae_title: str, port: int) -> list[str]:
    headers = [dcmread(path, stop_before_pixels=True) for path in samples]
    contexts = [build_context(h.SOPClassUID, h.file_meta.TransferSyntaxUID) for h in headers]
    node = Destination(name="node", ae_title=ae_title, host=_HOST, port=port)
    association = network.associate("DEMO_CAMERA", node, contexts)
    try:
        for path in samples:
            if (answer := association.send_c_store(path)).get("Status") != 0:
                raise PeerError(f"the node refused {path.name}: {answer.get('ErrorComment')}")
    finally:
        association.release()
    return [header.SOPInstanceUID for header in headers]


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as listener:
        return int(listener.getsockname()[1])
