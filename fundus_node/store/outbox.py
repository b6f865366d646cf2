"""What is to be sent, and how far each destination has got."""

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from fundus_node.config import Content
from fundus_node.store import leases
from fundus_node.store.database import Database, inserted_id, lock
from fundus_node.store.notices import Notice, announce
from fundus_node.store.schema import deliveries, destinations, documents, now
from fundus_node.store.trail import Event, note


class State(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    PARKED = "parked"


@dataclass(frozen=True)
class Outgoing:
    """A DICOM file, held either as `content` or as a `file` in the spool."""

    kind: Content
    sop_class_uid: str
    sop_instance_uid: str
    transfer_syntax_uid: str
    content: bytes | None = field(default=None, repr=False)
    file: str | None = None


@dataclass(frozen=True)
class Delivery:
    id: int
    image_id: int
    destination: str
    outgoing: Outgoing


IS_UNDELIVERED = deliveries.c.state.in_((State.PENDING, State.PARKED))
# Negated on purpose. Given "= delivered", SQLite walks the index on state for each image it checks.
IS_DELIVERED = ~IS_UNDELIVERED

_ADD_DOCUMENT, _ADD_DELIVERY = documents.insert(), deliveries.insert()
_DUE = (
    sa.select(deliveries.c.id, documents.c.image_id, documents.c.kind, documents.c.content)
    .add_columns(*documents.c["sop_class_uid", "sop_instance_uid", "transfer_syntax_uid", "file"])
    .join(documents)
    .where(deliveries.c.state == State.PENDING, deliveries.c.destination == sa.bindparam("name"))
    .where(leases.is_free(deliveries) | (deliveries.c.owner == sa.bindparam("me")))
    .order_by(deliveries.c.priority, deliveries.c.id)
    .limit(16)
    .with_for_update(skip_locked=True, of=deliveries)
)
_TAKE = deliveries.update().where(deliveries.c.id == sa.bindparam("delivery"))
_SETTLE = _TAKE.where(deliveries.c.state == State.PENDING).values(
    attempts=deliveries.c.attempts + 1, priority=deliveries.c.priority + sa.bindparam("back")
)


def add(
    connection: sa.Connection,
    outgoing: Outgoing,
    names: Sequence[str],
    image_id: int,
    analysis_id: int | None,
    priority: int,
) -> None:
    row = asdict(outgoing) | {"image_id": image_id, "analysis_id": analysis_id}
    row["content"] = outgoing.content and zlib.compress(outgoing.content)
    delivery = {
        "document_id": inserted_id(connection, _ADD_DOCUMENT, row),
        "state": State.PENDING,
        "priority": priority,
        "attempts": 0,
        "queued_at": now(),
        "changed_at": now(),
    }
    if names:
        connection.execute(_ADD_DELIVERY, [delivery | {"destination": name} for name in names])
        announce(connection, Notice.DELIVERY)


def claim(database: Database, destination: str, owner: str) -> list[Delivery]:
    with database.write() as connection:
        rows = connection.execute(_DUE, {"name": destination, "me": owner, "now": now()}).all()
        if rows:
            connection.execute(
                _TAKE, [{"delivery": row.id} | leases.held_by(owner) for row in rows]
            )
    return [Delivery(row.id, row.image_id, destination, _outgoing(row)) for row in rows]


def give_back(database: Database, destination: str, owner: str, why: str) -> None:
    """After a failure, so that another host may try."""
    mine = (deliveries.c.owner == owner) & (deliveries.c.destination == destination)
    with database.write() as connection:
        connection.execute(deliveries.update().where(mine).values(**leases.FREE, detail=why))
        _count_failure(connection, destination, why)


def _count_failure(connection: sa.Connection, destination: str, why: str | None) -> None:
    lock(connection, f"destination {destination}")
    latest = {"failed_at": now(), "last_failure": why}
    count = destinations.update().where(destinations.c.name == destination)
    if not connection.execute(
        count.values(failures=destinations.c.failures + 1, **latest)
    ).rowcount:
        connection.execute(destinations.insert().values(name=destination, failures=1, **latest))


def _outgoing(row: sa.Row[Any]) -> Outgoing:
    uids = (row.sop_class_uid, row.sop_instance_uid, row.transfer_syntax_uid)
    return Outgoing(
        Content(row.kind), *uids, row.content and zlib.decompress(row.content), row.file
    )


def settle(database: Database, delivery: Delivery, state: State, detail: str | None = None) -> None:
    """Record an attempt. What stays pending moves back, so that it cannot hold up the rest."""
    change = leases.FREE | {
        "state": state,
        "detail": detail,
        "changed_at": now(),
        "back": int(state is State.PENDING),
    }
    with database.write() as connection:
        changed = connection.execute(_SETTLE, {"delivery": delivery.id} | change).rowcount
        if changed and state is not State.PENDING:
            where = {"delivery": delivery.id, "destination": delivery.destination}
            note(connection, Event(state), delivery.image_id, **where, detail=detail)
        if state is State.PARKED:
            _count_failure(connection, delivery.destination, detail)


def retry_parked(database: Database, destination: str | None, ids: Sequence[int], user: str) -> int:
    change = deliveries.update().where(deliveries.c.state == State.PARKED)
    if destination:
        change = change.where(deliveries.c.destination == destination)
    if ids:
        change = change.where(deliveries.c.id.in_(ids))
    with database.write() as connection:
        change = change.values(state=State.PENDING, changed_at=now())
        retried = connection.scalars(change.returning(deliveries.c.id)).all()
        if retried:
            note(connection, Event.RETRIED, None, deliveries=list(retried), user=user)
    return len(retried)
