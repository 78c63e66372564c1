"""Named gates, marks on outliers, the gaps that deleting leaves in the sample, and the timeline."""

import sqlalchemy as sql
from alembic import op

revision = "2"
down_revision = "1"


_KIND = "label", "flagged", "sampled", "id"


def _gate(primary_key: bool = False) -> sql.Column[str]:
    return sql.Column(
        "gate", sql.String(64), nullable=False, server_default="default", primary_key=primary_key
    )


def upgrade() -> None:
    op.add_column("oodgate_records", _gate())
    op.drop_index("oodgate_records_by_kind")
    op.create_index("oodgate_records_by_kind", "oodgate_records", ["gate", *_KIND, "size"])
    identity = sql.String(24).with_variant(sql.String(24, collation="C"), "postgresql")
    owner = sql.ForeignKey("oodgate_records.id", ondelete="CASCADE")
    op.create_table(
        "oodgate_record_marks",
        sql.Column("id", identity, owner, primary_key=True),
        sql.Column("marks", sql.Text, nullable=False),
    )
    op.create_table("oodgate_record_gaps", sql.Column("id", identity, primary_key=True), _gate())
    op.create_table(
        "oodgate_timeline",
        _gate(primary_key=True),
        sql.Column("start", sql.Double, primary_key=True),
        sql.Column("calibration", sql.String(12), primary_key=True),
        sql.Column("alpha", sql.Double, nullable=False),
        sql.Column("images", sql.BigInteger, nullable=False),
        sql.Column("flagged", sql.BigInteger, nullable=False),
    )
