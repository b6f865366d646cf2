"""The running node: which roles it has, and what each is given."""

import os
from functools import partial

from fundus_node.analysis import Analyzer, usable_cores
from fundus_node.config import Config
from fundus_node.node.forwarder import forward
from fundus_node.node.logs import log
from fundus_node.node.receiver import Receiver
from fundus_node.node.signals import Bell, Bells
from fundus_node.node.supervisor import Duty, Role, Supervisor
from fundus_node.node.worker import Worker
from fundus_node.store.database import open_store
from fundus_node.store.spool import Spool
from fundus_node.vision.bundle import Bundle
from fundus_node.vision.engines import choose_device

_MOST_WORKERS = 8  # by default; more than one receiver can feed


def serve(config: Config) -> None:
    """Run until SIGTERM or SIGINT."""
    os.umask(0o077)
    bundle = Bundle.open(config.model_dir)
    device = choose_device(config.device)
    log.info("inference", engine=str(device), model_version=bundle.version)
    workers = config.workers or (1 if device.gpu else min(usable_cores(), _MOST_WORKERS))
    bells = Bells(tuple(Bell() for _ in range(workers)), tuple(Bell() for _ in config.destinations))

    def receiver(duty: Duty) -> None:
        Receiver(config, duty.database, bells).run(duty.stop, duty.ready)

    def worker(bell: Bell, duty: Duty) -> None:
        analyzer = Analyzer(bundle, device, config.thresholds.model_dump(exclude_none=True))
        Worker(config, duty.database, analyzer, bells, duty.owner).run(duty.stop, bell, duty.ready)

    def forwarder(duty: Duty) -> None:
        forward(config, duty.database, bells, duty.stop, duty.ready)

    def ready() -> None:
        dicom = config.dicom
        log.info(
            "ready", ae_title=dicom.ae_title, host=dicom.host, port=dicom.port, workers=workers
        )

    roles = [
        Role("receiver", receiver),
        *(Role("worker", partial(worker, b)) for b in bells.workers),
    ]
    if config.destinations:
        roles.append(Role("forwarder", forwarder))
    else:
        log.info("shadow mode: no destinations, so results are recorded but not sent")
    with open_store(config, create=True) as database:
        Spool(config.data_dir).prepare()
        Supervisor(config, database).run(roles, ready)
    log.info("stopped")
