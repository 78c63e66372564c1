"""SQLite or PostgreSQL behind one interface: connecting, migrating, and transactions."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from oodgate.errors import StoreError, UsageError

# A database that hangs holds this many threads at most. Further callers get an error.
_POOL: dict[str, Any] = {
    "pool_size": 6,
    "max_overflow": 0,
    "pool_timeout": 5,
    "hide_parameters": True,
}
_POSTGRES = {"connect_timeout": "3", "tcp_user_timeout": "15000", "keepalives_idle": "10"}
_FILE_PRAGMAS = ("auto_vacuum = INCREMENTAL", "journal_mode = WAL")  # these change the file
_PRAGMAS = (
    "journal_size_limit = 67108864",
    "synchronous = FULL",  # a label that was acknowledged outlasts a power cut
    "foreign_keys = ON",
    "secure_delete = ON",
)
_MIGRATION_LOCK = 0x6F6F6467617465  # "oodgate"
_migrating = threading.Lock()  # Alembic keeps its context in a global


class Database:
    """It connects when first used, so it can be made while its server is down."""

    def __init__(self, location: str | Path, create: bool) -> None:
        self._file, self._create, self._migrated = None, create, False
        if "://" in str(location):
            self._engine = _postgres(str(location))
            self._name = self._engine.url.set(drivername="postgresql", query={}).render_as_string()
        else:
            self._file = Path(os.path.expanduser(location))  # noqa: PTH111 (Path's own can raise)
            self._engine, self._name = _sqlite(self._file, create), str(location)

    def __str__(self) -> str:
        return f"the records at {self._name}"

    @contextlib.contextmanager
    def reading(self) -> Iterator[sql.Connection]:
        with self._errors():
            self._migrate()
            with self._engine.connect() as connection:
                yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        """All or nothing, and on disk when it ends."""
        with self.reading() as connection:
            if self._file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def shrink(self) -> None:
        """Give back the room of deleted records, and leave no copy of them in SQLite's log."""
        if self._file:
            with self.reading() as connection:
                driver: Any = connection.connection.driver_connection
                driver.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        if self._migrated:
            return
        from alembic import command, config, util

        if self._file and not self._file.exists():
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.touch(0o600)  # these are users' images
        with self._engine.connect() as connection:
            if self._file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if not (self._create or sql.inspect(connection).has_table("oodgate_records")):
                raise UsageError(f"there are no records at {self._name}")
            steps = config.Config(attributes={"connection": connection})
            steps.set_main_option("script_location", "oodgate.records:migrations")
            try:
                with _migrating:
                    command.upgrade(steps, "head")
            except util.CommandError as error:
                raise UsageError(f"{self} have a later format: upgrade oodgate") from error
            connection.commit()
        self._migrated = True

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sql.exc.SQLAlchemyError, sqlite3.Error, OSError) as error:
            cause = getattr(error, "orig", error)
            if getattr(cause, "sqlite_errorname", None) == "SQLITE_NOTADB":
                raise UsageError(f"{self._name} is not a SQLite file") from error
            self._migrated = False  # it may come back empty
            words = "it does not answer" if isinstance(cause, sql.exc.TimeoutError) else str(cause)
            raise StoreError(f"cannot use {self}: {words.partition(chr(10))[0]}") from error


def _sqlite(file: Path, create: bool) -> sql.Engine:
    if file.is_dir():
        raise UsageError(f"{file} is a folder: give a file, such as {file / 'records.sqlite'}")
    if not (create or file.exists()):
        raise UsageError(f"there are no records at {file}")
    url = sql.URL.create("sqlite", database=str(file.absolute()))
    engine = sql.create_engine(url, connect_args={"timeout": 10}, **_POOL)

    @sql.event.listens_for(engine, "connect")
    def set_up(connection: sqlite3.Connection, _: object) -> None:
        for pragma in (_FILE_PRAGMAS if create else ()) + _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres(location: str) -> sql.Engine:
    scheme = location.partition("://")[0]
    if scheme not in ("postgresql", "postgres"):
        raise UsageError(f"records go to a file or a postgresql:// URL, not a {scheme}:// URL")
    if not find_spec("psycopg"):
        raise UsageError("PostgreSQL needs a driver: install oodgate with its `postgres` extra")
    try:
        url = sql.make_url(location)
        if "@" in f"{url.host}{url.database}":
            raise ValueError("a password has ended the address early")
    except (sql.exc.ArgumentError, ValueError):
        # The error's own words may quote a piece of the password.
        raise UsageError(
            "expected postgresql://[user[:password]@]host[:port]/database, "
            "with special characters percent-encoded"
        ) from None
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES, **url.query})
    return sql.create_engine(url, pool_pre_ping=True, **_POOL)
