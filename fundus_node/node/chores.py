"""The node's two small roles: purging old pixels, and passing on word from other hosts."""

import time
from datetime import UTC, datetime, timedelta

from fundus_node.config import Config
from fundus_node.node.admission import source_of
from fundus_node.node.logs import describe, log
from fundus_node.node.signals import Bells, Stop
from fundus_node.store import notices, retention
from fundus_node.store.database import Database
from fundus_node.store.spool import Spool

_PURGE_SECONDS = 6 * 3600


def purge_regularly(config: Config, database: Database, stop: Stop) -> None:
    due = 0.0
    while not stop:
        if time.monotonic() >= due:
            due = time.monotonic() + _PURGE_SECONDS
            try:
                _purge(config, database, stop)
            except Exception as error:  # the edge of a job
                log.error("purge failed", error=describe(error))
                due = time.monotonic() + 60
        stop.sleep(1)


def _purge(config: Config, database: Database, stop: Stop) -> None:
    before = datetime.now(UTC) - timedelta(days=config.retention.days)
    keeping = [
        sender
        for sender in retention.senders(database)
        if (source := source_of(config.sources, *sender)) and source.keeps_copy
    ]
    spool = Spool(config.data_dir)
    spool.prepare()
    for image_id in retention.purge(database, spool, before, keeping):
        log.info("purged", image=image_id)
        if stop:
            return
        time.sleep(0.005)  # SQLite has one writer, and intake must get its turn


def relay_notices(database: Database, bells: Bells, stop: Stop) -> None:
    while not stop:
        try:
            for notice in notices.listen(database):
                if stop:
                    return
                if notice is notices.Notice.JOB:
                    bells.new_job()
                elif notice is notices.Notice.DELIVERY:
                    bells.new_delivery()
        except Exception:  # the other roles report an outage, and poll meanwhile
            stop.sleep(1)
