"""Listings for people. Each streams, so none has a row limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from fundus_node.config import Content
from fundus_node.store.database import Database
from fundus_node.store.outbox import IS_UNDELIVERED
from fundus_node.store.schema import analyses, deliveries, documents, events, images
from fundus_node.store.trail import Event


@dataclass(frozen=True)
class Listing:
    columns: list[str]
    records: Iterator[dict[str, Any]]


def _listing(database: Database, query: sa.Select[Any]) -> Listing:
    def records() -> Iterator[dict[str, Any]]:
        with database.read() as connection:
            rows = connection.execution_options(yield_per=1000).execute(query)
            yield from map(dict, rows.mappings())

    return Listing(list(query.selected_columns.keys()), records())


def audit(database: Database, *, flagged: bool = False, history: bool = False) -> Listing:
    """Each image's latest analysis, or with `history` all of them, in order of arrival."""
    report = (documents.c.analysis_id == analyses.c.id) & (documents.c.kind == Content.SR)
    query = (
        sa.select(
            images.c.id.label("image"),
            *images.c["received_at", "sop_instance_uid", "revision", "patient_id"],
            *images.c["accession_number", "study_instance_uid", "calling_ae_title", "origin"],
            *analyses.c["outcome", "reason", "flagged", "tagged_side", "detected_side", "p_left"],
            *analyses.c["glaucoma_score", "refer", "refer_threshold", "vcdr", "model_version"],
            *analyses.c["analysed_at", "frames"],
            images.c.purged_at,
            documents.c.sop_instance_uid.label("sr_uid"),
        )
        .select_from(images.join(analyses).outerjoin(documents, report))
        .order_by(analyses.c.image_id, analyses.c.id)
    )
    if not history:
        later = analyses.alias()
        query = query.where(
            ~sa.exists().where(later.c.image_id == images.c.id, later.c.id > analyses.c.id)
        )
    return _listing(database, query.where(analyses.c.flagged == sa.true()) if flagged else query)


def undelivered(database: Database) -> Listing:
    query = (
        sa.select(
            *deliveries.c["id", "destination", "state", "attempts", "changed_at", "detail"],
            documents.c.image_id.label("image"),
            *documents.c["kind", "sop_instance_uid"],
        )
        .join(documents)
        .where(IS_UNDELIVERED)
        .order_by(deliveries.c.id)
    )
    return _listing(database, query)


def refusals(database: Database) -> Listing:
    keys = ("calling_ae_title", "address", "reason", "remedy")
    query = sa.select(events.c.at, *(events.c.detail[key].as_string().label(key) for key in keys))
    return _listing(database, query.where(events.c.kind == Event.REFUSED).order_by(events.c.id))
