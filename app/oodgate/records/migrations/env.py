"""Alembic runs this, inside the transaction that `records.database` has begun."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="oodgate_records_format")
context.run_migrations()
