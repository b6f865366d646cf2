"""What a back-fill has asked for, and how far it has got."""

from datetime import date

import sqlalchemy as sa

from fundus_node.store.database import Database
from fundus_node.store.schema import backfill_days, backfill_wanted, images


def holds(database: Database, uid: str) -> bool:
    query = sa.select(images.c.id).where(images.c.sop_instance_uid == uid).limit(1)
    with database.read() as connection:
        return connection.scalar(query) is not None


def want(database: Database, uid: str, send_results: bool) -> None:
    with database.write() as connection:
        connection.execute(
            backfill_wanted.delete().where(backfill_wanted.c.sop_instance_uid == uid)
        )
        connection.execute(
            backfill_wanted.insert().values(sop_instance_uid=uid, send_results=send_results)
        )


def finished_days(database: Database, archive: str) -> dict[date, int]:
    query = sa.select(*backfill_days.c["day", "images"]).where(backfill_days.c.archive == archive)
    with database.read() as connection:
        return {row.day: row.images for row in connection.execute(query)}


def finish_day(database: Database, archive: str, day: date, count: int) -> None:
    this_day = (backfill_days.c.archive == archive) & (backfill_days.c.day == day)
    with database.write() as connection:
        connection.execute(backfill_days.delete().where(this_day))
        connection.execute(backfill_days.insert().values(archive=archive, day=day, images=count))
