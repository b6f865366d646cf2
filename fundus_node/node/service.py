"""The running node: which roles it has, and what each is given."""

import os
from collections.abc import Callable, Collection, Sequence
from functools import partial

from fundus_node.analysis import Analyzer, usable_cores
from fundus_node.config import Config
from fundus_node.memory import keep_freed_memory
from fundus_node.node import chores
from fundus_node.node.forwarder import forward
from fundus_node.node.logs import describe, log
from fundus_node.node.notifier import notify
from fundus_node.node.receiver import Receiver
from fundus_node.node.signals import Bell, Bells
from fundus_node.node.supervisor import Duty, Role, Supervisor
from fundus_node.node.worker import Worker
from fundus_node.store.database import open_store
from fundus_node.store.spool import Spool
from fundus_node.store.transfer import occupying
from fundus_node.vision.bundle import Bundle
from fundus_node.vision.engines import Device, choose_device

_MOST_WORKERS = 8  # by default; more than one receiver can feed


def serve(config: Config, names: Collection[str], more: Sequence[Role] = ()) -> None:
    """Run the named roles, and `more`, until SIGTERM or SIGINT."""
    os.umask(0o077)
    if "worker" not in names:
        _run(config, names, list(more), None)
        return
    bundle, device = Bundle.open(config.model_dir), choose_device(config.device)
    log.info("inference", engine=str(device), model_version=bundle.version)
    with device.shared() as shared:
        gpu = [Role("gpu", partial(_gpu, bundle, shared))] if device.gpu else []
        _run(config, names, [*more, *gpu], partial(_worker, config, bundle, shared))


def _run(
    config: Config, names: Collection[str], roles: list[Role], worker: Callable[..., None] | None
) -> None:
    workers = (config.workers or min(usable_cores(), _MOST_WORKERS)) if worker else 0
    bells = Bells(tuple(Bell() for _ in range(workers)), tuple(Bell() for _ in config.destinations))
    if "receiver" in names:
        roles.append(Role("receiver", partial(_receiver, config, bells)))
        roles.append(Role("retention", partial(_retention, config)))
    if worker:
        roles += [Role("worker", partial(worker, bells, bell)) for bell in bells.workers]
    if not config.destinations:
        log.info("shadow mode: no destinations, so results are recorded but not sent")
    elif "forwarder" in names:
        roles.append(Role("forwarder", partial(forward, config, bells)))
    if config.notify.channels and "forwarder" in names:
        roles.append(Role("notifier", partial(notify, config)))

    def ready() -> None:
        dicom = config.dicom
        listening = (
            f"{dicom.ae_title} at {dicom.host}:{dicom.port}" if "receiver" in names else None
        )
        log.info("ready", roles=[role.name for role in roles], listening=listening)

    with open_store(config, create=True) as database, occupying(config.data_dir):
        Spool(config.data_dir).prepare()
        if database.file is None and {"worker", "forwarder"}.intersection(names):
            roles.append(Role("relay", partial(_relay, bells)))
        Supervisor(config, database).run(roles, ready)
    log.info("stopped")


def _receiver(config: Config, bells: Bells, duty: Duty) -> None:
    Receiver(config, duty.database, bells).run(duty.stop, duty.ready)


def _worker(
    config: Config, bundle: Bundle, device: Device, bells: Bells, bell: Bell, duty: Duty
) -> None:
    def gpu_failed(error: Exception) -> None:
        log.error("the GPU failed; the CPU takes over", error=describe(error))

    keep_freed_memory()
    overrides = config.thresholds.model_dump(exclude_none=True)
    analyzer = Analyzer(bundle, device, overrides, gpu_failed)
    analyzer.examiner.warm_up()
    duty.ready()
    Worker(config, duty.database, analyzer, bells, duty.owner).run(duty.stop, bell)


def _gpu(bundle: Bundle, device: Device, duty: Duty) -> None:
    duty.ready()  # the workers wait for the warm-up, and can do without it
    if not duty.deaths:  # a driver that crashed is not tried again until the node is restarted
        device.serve_feeders(bundle, lambda: bool(duty.stop))
    while not duty.stop:
        duty.stop.sleep(1)


def _retention(config: Config, duty: Duty) -> None:
    duty.ready()
    chores.purge_regularly(config, duty.database, duty.stop)


def _relay(bells: Bells, duty: Duty) -> None:
    duty.ready()
    chores.relay_notices(duty.database, bells, duty.stop)
