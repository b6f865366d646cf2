"""The queue of images that wait for analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from enum import IntEnum

import sqlalchemy as sa

from fundus_node.store import outbox
from fundus_node.store.database import Database, inserted_id
from fundus_node.store.schema import analyses, images, jobs, now
from fundus_node.store.trail import Event, note
from fundus_node.verdict import Frame, Verdict, frame_records

# Short, so that work resumes soon after a crash. The supervisor renews it for living workers.
LEASE = timedelta(seconds=6)


class Priority(IntEnum):
    LIVE = 0
    BACKFILL = 1


@dataclass(frozen=True)
class Job:
    id: int
    image_id: int
    priority: int
    send_results: bool
    attempts: int  # this one included
    file: str
    mirrored: bool


_FREE = (
    sa.select(*jobs.c["id", "image_id", "priority", "send_results"], jobs.c.attempts + 1)
    .add_columns(images.c.file, images.c.mirrored)
    .join(images)
    .where(jobs.c.owner.is_(None) | (jobs.c.lease_until < sa.bindparam("now")))
    .order_by(jobs.c.priority, jobs.c.id)
    .limit(sa.bindparam("most"))
    .with_for_update(skip_locked=True, of=jobs)
)
_THIS_JOB = jobs.c.id == sa.bindparam("job")
_TAKE = jobs.update().where(_THIS_JOB)
_DONE = jobs.delete().where(_THIS_JOB)
_ADD_ANALYSIS = analyses.insert()


def claim(database: Database, owner: str, most: int) -> list[Job]:
    with database.write() as connection:
        free = [Job(*row) for row in connection.execute(_FREE, {"now": now(), "most": most})]
        # A job that was tried before may be what killed a worker, so it runs alone.
        claimed = [job for job in free if job.attempts > 1][:1] or free
        lease = {"owner": owner, "lease_until": now() + LEASE}
        for job in claimed:
            connection.execute(_TAKE, {"job": job.id, "attempts": job.attempts} | lease)
    return claimed


def renew(database: Database, owners: Sequence[str]) -> None:
    with database.write() as connection:
        held = jobs.update().where(jobs.c.owner.in_(owners))
        connection.execute(held.values(lease_until=now() + LEASE))


def release(database: Database, owner: str, *, at_fault: bool) -> None:
    """Give an owner's jobs back. The attempt counts only if the image may be the cause."""
    attempts = jobs.c.attempts if at_fault else jobs.c.attempts - 1
    with database.write() as connection:
        connection.execute(
            jobs.update().where(jobs.c.owner == owner).values(owner=None, attempts=attempts)
        )


def finish(
    database: Database,
    job: Job,
    verdict: Verdict,
    frames: Sequence[Frame],
    model_version: str,
    results: Mapping[outbox.Outgoing, Sequence[str]],
) -> bool:
    """Commit the verdict with what it sends, and where. False if another worker was first."""
    row = {field.name: getattr(verdict, field.name) for field in fields(Verdict)} | {
        "image_id": job.image_id,
        "analysed_at": now(),
        "flagged": verdict.flagged,
        "model_version": model_version,
        "frames": frame_records(frames),
    }
    with database.write() as connection:
        if not connection.execute(_DONE, {"job": job.id}).rowcount:
            return False
        analysis_id = inserted_id(connection, _ADD_ANALYSIS, row)
        for outgoing, destinations in results.items():
            outbox.add(connection, outgoing, destinations, job.image_id, analysis_id, job.priority)
        note(
            connection, Event.ANALYSED, job.image_id, analysis=analysis_id, outcome=verdict.outcome
        )
    return True


def waiting(database: Database) -> int:
    with database.read() as connection:
        return connection.execute(sa.select(sa.func.count()).select_from(jobs)).scalar_one()
