"""Alembic runs this, inside the transaction that `records.database` has begun."""

from alembic import context

from oodgate.records.tables import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
