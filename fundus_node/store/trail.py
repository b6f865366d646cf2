"""The audit trail: what happened, in order."""

from enum import StrEnum

from sqlalchemy import Connection

from fundus_node.store.database import Database
from fundus_node.store.schema import events, now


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


_INSERT = events.insert()


def note(connection: Connection, kind: Event, image_id: int | None, **detail: object) -> None:
    connection.execute(_INSERT, {"at": now(), "kind": kind, "image_id": image_id, "detail": detail})


def note_refusal(
    database: Database, calling_ae_title: str, address: str, reason: str, remedy: str
) -> None:
    sender = {"calling_ae_title": calling_ae_title, "address": address}
    with database.write() as connection:
        note(connection, Event.REFUSED, None, **sender, reason=reason, remedy=remedy)
