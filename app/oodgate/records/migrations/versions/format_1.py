"""The first format of the records."""

import sqlalchemy as sql
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    identity = sql.String(24).with_variant(sql.String(24, collation="C"), "postgresql")
    op.create_table(
        "oodgate_records",
        sql.Column("id", identity, primary_key=True),
        sql.Column("label", sql.String(16), nullable=False),
        sql.Column("flagged", sql.Boolean, nullable=False),
        sql.Column("sampled", sql.Boolean, nullable=False),
        sql.Column("calibration", sql.String(12), nullable=False),
        sql.Column("alpha", sql.Double, nullable=False),
        sql.Column("request_id", sql.String(128)),
        sql.Column("size", sql.BigInteger, nullable=False),
    )
    kind = ["label", "flagged", "sampled", "id"]
    op.create_index("oodgate_records_by_kind", "oodgate_records", [*kind, "size"])
    op.create_index("oodgate_records_by_calibration", "oodgate_records", ["calibration", *kind])
    op.create_index("oodgate_records_by_request", "oodgate_records", ["request_id", *kind])
    owner = sql.ForeignKey("oodgate_records.id", ondelete="CASCADE")
    op.create_table(
        "oodgate_record_contents",
        sql.Column("id", identity, owner, primary_key=True),
        sql.Column("details", sql.Text, nullable=False),
        sql.Column("signature", sql.LargeBinary, nullable=False),
        sql.Column("image", sql.LargeBinary, nullable=False),
    )
