"""What is to be sent, and how far each destination has got."""

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from fundus_node.config import Content
from fundus_node.store.database import Database, inserted_id
from fundus_node.store.schema import deliveries, documents, now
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


_ADD_DOCUMENT, _ADD_DELIVERY = documents.insert(), deliveries.insert()
_DUE = (
    sa.select(deliveries.c.id, documents.c.image_id, documents.c.kind, documents.c.content)
    .add_columns(*documents.c["sop_class_uid", "sop_instance_uid", "transfer_syntax_uid", "file"])
    .join(documents)
    .where(deliveries.c.state == State.PENDING, deliveries.c.destination == sa.bindparam("name"))
    .order_by(deliveries.c.priority, deliveries.c.id)
    .limit(16)
)
_SETTLE = (
    deliveries.update()
    .where(deliveries.c.id == sa.bindparam("delivery"), deliveries.c.state == State.PENDING)
    .values(
        attempts=deliveries.c.attempts + 1, priority=deliveries.c.priority + sa.bindparam("back")
    )
)


def add(
    connection: sa.Connection,
    outgoing: Outgoing,
    destinations: Sequence[str],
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
        "changed_at": now(),
    }
    for name in destinations:
        connection.execute(_ADD_DELIVERY, delivery | {"destination": name})


def due(database: Database, destination: str) -> list[Delivery]:
    with database.read() as connection:
        rows = connection.execute(_DUE, {"name": destination}).all()
    return [Delivery(row.id, row.image_id, destination, _outgoing(row)) for row in rows]


def _outgoing(row: sa.Row[Any]) -> Outgoing:
    uids = (row.sop_class_uid, row.sop_instance_uid, row.transfer_syntax_uid)
    return Outgoing(
        Content(row.kind), *uids, row.content and zlib.decompress(row.content), row.file
    )


def settle(database: Database, delivery: Delivery, state: State, detail: str | None = None) -> None:
    """Record an attempt. What stays pending moves back, so that it cannot hold up the rest."""
    change = {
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


def undelivered_counts(database: Database) -> dict[tuple[str, State], int]:
    key = deliveries.c["destination", "state"]
    query = sa.select(*key, sa.func.count().label("n")).group_by(*key)
    with database.read() as connection:
        rows = connection.execute(
            query.where(deliveries.c.state.in_((State.PENDING, State.PARKED)))
        )
        return {(row.destination, State(row.state)): row.n for row in rows}
