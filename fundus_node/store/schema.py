"""The tables. Those in SEALED, and events, are only added to; images also note a purge."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Date,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    text,
)

REVISION = "0002"  # the migration that produces these tables


class Moment(TypeDecorator[datetime]):
    """Always UTC, which SQLite would forget."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def now() -> datetime:
    return datetime.now(UTC)


def unindexed(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """The same value, where a planner would wrongly prefer this column's index."""
    return column + ("" if isinstance(column.type, Text) else 0)


_IS_HELD = text("held_for IS NOT NULL")
_Id = BigInteger().with_variant(Integer, "sqlite")

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

HEADER_COLUMNS = (
    "sop_class_uid",
    "sop_instance_uid",
    "study_instance_uid",
    "series_instance_uid",
    "patient_id",
    "issuer_of_patient_id",
    "patient_name",
    "accession_number",
    "study_date",
    "manufacturer",
    "model",
    "serial_number",
    "software",
    "station",
    "operator",
)

images = Table(
    "images",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("received_at", Moment, nullable=False, index=True),
    Column("revision", Integer, nullable=False),  # a known UID with other content counts up
    Column("sha256", Text, nullable=False),  # of the dataset, without the file meta group
    Column("file", Text, nullable=False),
    Column("transfer_syntax_uid", Text, nullable=False),
    Column("calling_ae_title", Text, nullable=False),
    Column("calling_address", Text, nullable=False),
    Column("purged_at", Moment),
    Column("origin", Text, nullable=False),
    Column("mirrored", Boolean, nullable=False),
    *(Column(name, Text, nullable=False) for name in HEADER_COLUMNS),
    UniqueConstraint("sop_instance_uid", "revision"),
    *(Index(None, name) for name in ("patient_id", "accession_number", "study_instance_uid")),
    Index(None, "purged_at", "calling_ae_title", "calling_address"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("image_id", _Id, ForeignKey("images.id"), nullable=False, unique=True),
    Column("queued_at", Moment, nullable=False),
    Column("priority", Integer, nullable=False),  # lowest first
    Column("send_results", Boolean, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("owner", Text, index=True),
    Column("lease_until", Moment),
    Index(None, "priority", "id"),
    sqlite_autoincrement=True,  # a reused id would let a late worker finish another's job
)

analyses = Table(
    "analyses",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("image_id", _Id, ForeignKey("images.id"), nullable=False, index=True),
    Column("started_at", Moment, nullable=False),
    Column("analysed_at", Moment, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("reason", Text),
    Column("flagged", Boolean, nullable=False),
    Column("tagged_side", Text),
    Column("detected_side", Text),
    Column("p_left", Double),
    Column("glaucoma_score", Double),
    Column("refer", Boolean),
    Column("refer_threshold", Double),
    Column("vcdr", Double),
    Column("model_version", Text, nullable=False),
    Column("frames", JSON(none_as_null=True)),  # each frame's verdict, for multi-frame objects
    Index(None, "flagged", "image_id"),
)

decisions = Table(
    "decisions",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("image_id", _Id, ForeignKey("images.id"), nullable=False, index=True),
    Column("analysis_id", _Id, ForeignKey("analyses.id"), nullable=False),
    Column("decided_at", Moment, nullable=False),
    Column("decided_by", Text, nullable=False),
    Column("choice", Text, nullable=False),
    Column("state", Text),
    Column("side", Text),
)

standings = Table(  # derived; see standings.py
    "standings",
    metadata,
    Column("image_id", _Id, ForeignKey("images.id"), primary_key=True, autoincrement=False),
    Column("analysis_id", _Id, nullable=False),
    Column("decision_id", _Id),
    Column("received_at", Moment, nullable=False, index=True),
    Column("live", Boolean, nullable=False),
    Column("device", Text, nullable=False),
    Column("operator", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("flagged", Boolean, nullable=False),
    Column("refer", Boolean),
    Column("model_version", Text, nullable=False),
    Column("review", Text),
    *(Index(None, name, "received_at") for name in ("device", "operator", "outcome", "review")),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("device", Text, nullable=False),
    Column("trouble", Text, nullable=False),
    Column("raised_at", Moment, nullable=False),
    Column("first_image_id", _Id, nullable=False),
    Column("hits", Integer, nullable=False),
    Column("among", Integer, nullable=False),
)

alert_decisions = Table(
    "alert_decisions",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("alert_id", _Id, ForeignKey("alerts.id"), nullable=False, unique=True),
    Column("decided_at", Moment, nullable=False),
    Column("decided_by", Text, nullable=False),
    Column("mirrors", Boolean),
)

documents = Table(
    "documents",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("image_id", _Id, ForeignKey("images.id"), nullable=False, index=True),
    Column("analysis_id", _Id, ForeignKey("analyses.id"), index=True),  # none for an original
    Column("kind", Text, nullable=False),
    Column("sop_class_uid", Text, nullable=False),
    Column("sop_instance_uid", Text, nullable=False),
    Column("transfer_syntax_uid", Text, nullable=False),
    Column("content", LargeBinary),  # a report, compressed with zlib
    Column("file", Text),  # anything larger lies in the spool
    Column("decision_id", _Id),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("document_id", _Id, ForeignKey("documents.id"), nullable=False),
    Column("destination", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("owner", Text, index=True),
    Column("lease_until", Moment),
    Column("queued_at", Moment, nullable=False),
    Column("changed_at", Moment, nullable=False),
    Column("detail", Text),
    Column("held_for", Text),
    UniqueConstraint("document_id", "destination"),
    Index(None, "state", "destination", "priority", "id"),
    Index(None, "held_for", sqlite_where=_IS_HELD, postgresql_where=_IS_HELD),
)

destinations = Table(
    "destinations",
    metadata,
    Column("name", Text, primary_key=True),
    Column("failures", BigInteger, nullable=False),
    Column("failed_at", Moment, nullable=False),
    Column("last_failure", Text, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("at", Moment, nullable=False),
    Column("kind", Text, nullable=False),
    Column("image_id", _Id, ForeignKey("images.id"), index=True),
    Column("detail", JSON, nullable=False),
    Column("seals", JSON(none_as_null=True)),
    Column("hash", Text),
    Index(None, "kind", "id"),
)

trail_head = Table(  # one row, so that events cannot be cut off the end unnoticed
    "trail_head",
    metadata,
    Column("event_id", _Id, primary_key=True, autoincrement=False),
    Column("hash", Text, nullable=False),
)

notifications = Table(
    "notifications",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("channel", Text, nullable=False),
    Column("topic", Text, nullable=False),
    Column("image_id", _Id, nullable=False),
    Column("device", Text, nullable=False),
    Column("queued_at", Moment, nullable=False),
    Column("owner", Text),
    Column("lease_until", Moment),
    sqlite_autoincrement=True,
)

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("password_hash", Text),
    Column("created_at", Moment, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("token_hash", Text, primary_key=True),
    Column("name", Text, ForeignKey("users.name"), nullable=False),
    Column("began_at", Moment, nullable=False),
    Column("seen_at", Moment, nullable=False),
)

sign_in_attempts = Table(
    "sign_in_attempts",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("at", Moment, nullable=False),
    Column("name", Text, nullable=False),
    Column("address", Text, nullable=False),
)

backfill_wanted = Table(  # asked of an archive, so not live when they arrive
    "backfill_wanted",
    metadata,
    Column("sop_instance_uid", Text, primary_key=True),
    Column("send_results", Boolean, nullable=False),
)

backfill_days = Table(  # past days that are held in full
    "backfill_days",
    metadata,
    Column("archive", Text, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("images", Integer, nullable=False),
)

# The columns that the trail vouches for, in the order of their digest. Stored digests depend on
# it, so a column that is added later has to be left out here.
SEALED = {
    table: tuple(name for name in table.c.keys() if name != "purged_at")  # noqa: SIM118
    for table in (images, analyses, documents, decisions, alerts, alert_decisions)
}
