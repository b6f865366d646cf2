"""The audit trail: what happened, in order, as a chain of hashes.

An event's hash covers the one before it, and a digest of each record that the event added.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from fundus_node.store.database import Database, inserted_id, lock
from fundus_node.store.schema import SEALED, events, now, trail_head

START = "0" * 64  # stands before the first event
Entry = dict[str, Any]  # an event that is not yet in the chain


class Event(StrEnum):
    RECEIVED = "received"
    REVISED = "revised"
    DUPLICATE = "duplicate"
    ANALYSED = "analysed"
    DELIVERED = "delivered"
    PARKED = "parked"
    RETRIED = "retried"
    PURGED = "purged"
    REFUSED = "refused"
    DECIDED = "decided"
    CORRECTED = "corrected"
    ALERTED = "alerted"
    ALERT_CLOSED = "alert_closed"
    ACCESSED = "accessed"
    ACCOUNT = "account"
    SEALED = "sealed"  # records from before there was a chain


class Seal(NamedTuple):
    table: str
    id: int
    digest: str


# So that a value digests the same on its way in as on its way out of either database.
_PLAIN: dict[type, Callable[[Any], Any]] = {
    float: lambda value: float(value) + 0.0,
    bool: bool,
    bytes: lambda value: hashlib.sha256(value).hexdigest(),
}
_COLUMNS = {
    table.name: [
        (name, _PLAIN.get(getattr(table.c[name].type, "python_type", str), lambda value: value))
        for name in names
    ]
    for table, names in SEALED.items()
}
_INSERTS = {table.name: table.insert() for table in SEALED}
_ADD, _HEAD = events.insert(), sa.select(trail_head.c.hash)
_LAST = sa.select(sa.func.max(events.c.id)).scalar_subquery()
_FIRST_HEAD = trail_head.insert().values(event_id=_LAST).inline()
_MOVE_HEAD = trail_head.update().values(event_id=_LAST)


def _hash(*values: Any) -> str:
    text = json.dumps(values, sort_keys=True, default=datetime.isoformat)
    return hashlib.sha256(text.encode()).hexdigest()


def seal(table: str, row: Mapping[Any, Any]) -> Seal:
    values = (None if row.get(n) is None else plain(row[n]) for n, plain in _COLUMNS[table])
    return Seal(table, row["id"], _hash(*values))


def link(before: str, event: Mapping[Any, Any]) -> str:
    return _hash(before, *(event[name] for name in ("at", "kind", "image_id", "detail", "seals")))


def add(connection: Connection, table: sa.Table, row: Mapping[str, Any]) -> Seal:
    """Insert a record. The same transaction must pass its seal to `note`."""
    return seal(table.name, {**row, "id": inserted_id(connection, _INSERTS[table.name], row)})


def entry(
    kind: Event, image_id: int | None, seals: Sequence[Seal] = (), /, **detail: object
) -> Entry:
    return {"kind": kind, "image_id": image_id, "detail": detail, "seals": list(seals) or None}


def append(connection: Connection, entries: Sequence[Entry]) -> None:
    """Call it last in a transaction: it holds up every other writer until the commit."""
    if not entries:
        return
    lock(connection, "trail")
    before = connection.scalar(_HEAD)
    head, rows = before or START, [one | {"at": now()} for one in entries]
    for row in rows:
        row["hash"] = head = link(head, row)
    connection.execute(_ADD, rows)
    connection.execute(_MOVE_HEAD if before else _FIRST_HEAD, {"hash": head})


def note(
    connection: Connection,
    kind: Event,
    image_id: int | None,
    seals: Sequence[Seal] = (),
    /,
    **detail: object,
) -> None:
    append(connection, [entry(kind, image_id, seals, **detail)])


def note_refusal(
    database: Database, calling_ae_title: str, address: str, reason: str, remedy: str
) -> None:
    sender = {"calling_ae_title": calling_ae_title, "address": address}
    with database.write() as connection:
        note(connection, Event.REFUSED, None, **sender, reason=reason, remedy=remedy)


def note_access(
    database: Database, user: str, what: str, image_id: int | None = None, **detail: object
) -> None:
    """Before patient data is shown or exported."""
    with database.write() as connection:
        note(connection, Event.ACCESSED, image_id, user=user, what=what, **detail)
