"""The queue of images that wait for analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from enum import IntEnum

import sqlalchemy as sa

from fundus_node.store import leases, outbox
from fundus_node.store.database import Database, inserted_id
from fundus_node.store.schema import Moment, analyses, images, jobs, now
from fundus_node.store.trail import Event, note
from fundus_node.verdict import Frame, Outcome, Verdict, frame_records


class Priority(IntEnum):
    LIVE = 0
    BACKGROUND = 1  # back-fill and re-analysis


@dataclass(frozen=True)
class Job:
    id: int
    image_id: int
    priority: int
    send_results: bool
    attempts: int  # this one included
    file: str
    mirrored: bool
    queued_at: datetime
    started_at: datetime = field(default_factory=now)


_FREE = (
    sa.select(*jobs.c["id", "image_id", "priority", "send_results"], jobs.c.attempts + 1)
    .add_columns(images.c.file, images.c.mirrored, jobs.c.queued_at)
    .join(images)
    .where(leases.is_free(jobs))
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
        lease = leases.held_by(owner)
        for job in claimed:
            connection.execute(_TAKE, {"job": job.id, "attempts": job.attempts} | lease)
    return claimed


def postpone(database: Database, job: Job) -> None:
    """Leave it for a while, at no cost in attempts."""
    later = leases.held_by("nobody") | {"job": job.id, "attempts": job.attempts - 1}
    with database.write() as connection:
        connection.execute(_TAKE, later)


def queue_again(
    database: Database, model_version: str, since: datetime | None, failed: bool, send_results: bool
) -> int:
    """Queue the held images that have no analysis by this model."""
    seen = (analyses.c.image_id == images.c.id) & (analyses.c.model_version == model_version)
    if failed:
        seen &= analyses.c.outcome != Outcome.FAILED
    job = {"priority": int(Priority.BACKGROUND), "send_results": send_results, "attempts": 0}
    values = [sa.literal(now(), Moment()), *map(sa.literal, job.values())]
    chosen = sa.select(images.c.id, *values).where(
        images.c.purged_at.is_(None),
        images.c.received_at >= since if since else sa.true(),
        ~sa.exists().where(seen),
        ~sa.exists().where(jobs.c.image_id == images.c.id),
    )
    insert = jobs.insert().from_select(
        ["image_id", "queued_at", *job], chosen.order_by(images.c.id)
    )
    with database.write() as connection:
        return connection.execute(insert, execution_options={"preserve_rowcount": True}).rowcount


def finish(
    database: Database,
    job: Job,
    verdict: Verdict,
    frames: Sequence[Frame],
    model_version: str,
    results: Mapping[outbox.Outgoing, Sequence[str]],
) -> bool:
    """Commit the verdict with what it sends, and where. False if another worker was first."""
    row = {part.name: getattr(verdict, part.name) for part in fields(Verdict)} | {
        "image_id": job.image_id,
        "started_at": job.started_at,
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
