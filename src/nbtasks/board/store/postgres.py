"""A team's store on a PostgreSQL server: its schema, its roles and its connection."""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from nbtasks.board.limits import seconds_setting
from nbtasks.board.location import without_password
from nbtasks.board.store.database import FORMAT_VERSION, TABLES
from nbtasks.board.store.migrations import migrate
from nbtasks.board.store.queries import Store, lease_seconds
from nbtasks.core.errors import StoreError, missing_extra
from nbtasks.core.text import one_line

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.pq import TransactionStatus
    from psycopg.sql import quote
except ImportError:
    raise missing_extra("A PostgreSQL board", "postgres") from None

# The search path's first schema. The default path starts with one named after the role, which
# would give each person a board of their own. That one counts only if it has a board already, or
# if the next has none and cannot be given one.
WHICH_SCHEMA = """
WITH boards AS (SELECT schemaname FROM pg_tables WHERE tablename = 'nbtasks_values')
SELECT CASE
    WHEN path[1] = current_user AND path[1] NOT IN (TABLE boards)
        AND (path[2] IN (TABLE boards) OR has_schema_privilege(path[2], 'CREATE'))
    THEN path[2] ELSE path[1] END
FROM current_schemas(false) AS path
"""

# Whoever could have made the board may use it: each role that was granted CREATE on the schema,
# and the members of the role that owns the schema. As its owners, those can also migrate it.
SHARE_TABLES = """
DO $$
DECLARE
    home pg_namespace;
    made regclass;
    teammate regrole;
BEGIN
    SELECT * INTO home FROM pg_namespace WHERE nspname = current_schema();
    FOR made IN SELECT oid FROM pg_class WHERE relnamespace = home.oid AND relkind = 'r'
        AND starts_with(relname, 'nbtasks_') AND pg_has_role(relowner, 'USAGE')
    LOOP
        IF pg_has_role(home.nspowner, 'USAGE') THEN
            EXECUTE format('ALTER TABLE %s OWNER TO %s', made, home.nspowner::regrole);
        END IF;
        FOR teammate IN SELECT grantee FROM aclexplode(home.nspacl)
            WHERE privilege_type = 'CREATE' AND grantee <> 0
        LOOP
            EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s', made, teammate);
        END LOOP;
    END LOOP;
END $$
"""

_SEARCH_PATH = re.compile(r"(?<!\S)(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)")

T = TypeVar("T")

_CHANNEL = "nbtasks"
# One writer at a time per schema, which is what makes event order equal commit order.
_WRITER_LOCK = "SELECT pg_advisory_xact_lock(1851946099, hashtext(coalesce(current_schema(), '')))"
# A row for each recent commit, by which a client that was cut off learns whether its own landed.
_RECEIPTS = """
CREATE TABLE nbtasks_receipts (receipt TEXT NOT NULL, at TIMESTAMPTZ NOT NULL);
CREATE INDEX nbtasks_receipts_by_age ON nbtasks_receipts (at)
"""
# A holder's idle connection is named after it. The server ends it within half a minute of losing
# touch with that machine, where the system's default would wait two hours.
_SHOW_PRESENCE = """
SELECT set_config('application_name', 'nbtasks holder ' || hashtext(%s), false),
    set_config('tcp_keepalives_idle', '10', false),
    set_config('tcp_keepalives_interval', '5', false),
    set_config('tcp_keepalives_count', '3', false),
    set_config('tcp_user_timeout', '30000', false)
"""
# No lease runs out while its holder is connected, nor just after the server has started.
_LEASES = """
SELECT holder, CASE
    WHEN to_timestamp(expires) < clock_timestamp() AND 'nbtasks holder ' || hashtext(holder)
        IN (SELECT application_name FROM pg_stat_get_activity(NULL)) THEN 'infinity'
    ELSE greatest(expires, extract(epoch FROM pg_postmaster_start_time()) + ?) END
FROM nbtasks_leases
"""
_CONNECTION_DEFAULTS = {
    "application_name": "nbtasks",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "client_encoding": "UTF8",
}


def _parameters(url: str) -> tuple[dict[str, Any], str | None]:
    """What to connect with, and the search path, which a pooler would refuse among them."""
    problem = None
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:
        problem = "is not a valid URL"  # The driver's message would quote the password.
    else:
        address = url.partition("://")[2].partition("?")[0]
        if address.count("@") > 1 or "@" in address.partition("/")[2]:
            problem = "has a bare @ or / in its password"
        elif not str(given.get("port") or 0).replace(",", "").isdigit():
            problem = "has no number for its port"
    if problem:
        raise StoreError(
            f"The board's address {problem}. Write postgresql://user:password@host:port/database,"
            " with special characters percent-encoded."
        )
    parameters: dict[str, Any] = {**_CONNECTION_DEFAULTS, **given}
    options = parameters.get("options", os.environ.get("PGOPTIONS", ""))
    paths = _SEARCH_PATH.findall(options)
    parameters["options"] = _SEARCH_PATH.sub("", options).strip()
    # In libpq's options, a backslash escapes a space.
    return parameters, re.sub(r"\\(.)", r"\1", paths[-1]) if paths else None


def _is_pooled(db: psycopg.Connection[Any]) -> bool:
    """A pooler reports a made-up process id when a client connects."""
    return db.execute("SELECT pg_backend_pid()").fetchone() != (db.info.backend_pid,)


class PostgresStore(Store):
    """It sets nothing beyond a transaction, since a pooler may run the next one elsewhere."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self.label = without_password(url)
        self._db: psycopg.Connection[Any] | None = None
        self._was_reached = False
        self._now: datetime | None = None
        self._search_path: str | None = None
        self._schema: str | None = None
        self._is_pooled = False
        # The connection of `stay_connected`, and when it was last tried.
        self._presence: psycopg.Connection[Any] | None = None
        self._present_at = 0.0

    def __del__(self) -> None:
        self.close()

    def _sql(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        assert self._db is not None
        cursor = self._db.execute(statement.replace("?", "%s").encode(), values or None)
        return cursor.fetchall() if cursor.description else []

    def _stored_version(self) -> int:
        has_tables = self._version or self._find_tables()
        return self._saw_version(self.value("format") if has_tables else 0)

    def _find_tables(self) -> bool:
        # Not to_regclass: its cache can miss tables made while we waited for the lock.
        return bool(
            self._sql(
                "SELECT 1 FROM pg_tables "
                "WHERE tablename = 'nbtasks_values' AND schemaname = current_schema()"
            )
        )

    def _upgrade(self, found: int) -> None:
        if found == 0:
            self._sql(f"{TABLES};{_RECEIPTS}")
        else:
            # Every reader starts at this table, so none can deadlock with us over the others.
            self._sql("LOCK TABLE nbtasks_values IN ACCESS EXCLUSIVE MODE")
            migrate(self, found)
        self._sql(SHARE_TABLES)
        self.set_value("format", FORMAT_VERSION)

    def _begin(self, mode: str) -> None:
        # A client that freezes while it has the writer's lock must not stop the team.
        timeout = max(10, round(lease_seconds()))
        begin = f"BEGIN {mode}; SET LOCAL idle_in_transaction_session_timeout = '{timeout}s'"
        if self._version and self._schema:
            self._sql(f"{begin}; SET LOCAL search_path = {quote(self._schema)}")
        else:
            self._sql(begin)
            self._choose_schema()

    def _choose_schema(self) -> None:
        if self._search_path is not None:
            self._sql("SELECT set_config('search_path', ?, true)", (self._search_path,))
        self._schema = self._sql(WHICH_SCHEMA)[0][0]
        if self._schema is None:
            raise StoreError(
                f"Cannot use the board at {self.label}: its schema does not exist, or your role "
                "may not use it. Create the schema, or ask to join the role that owns it."
            )
        self._sql(f"SET LOCAL search_path = {quote(self._schema)}")

    def _snapshot(self, body: Callable[[], T]) -> T:
        def attempt() -> T:
            self._begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")
            result = body()
            self._sql("COMMIT")
            return result

        return self._retrying(attempt)

    def transact(self, body: Callable[[], T]) -> T:
        unconfirmed: list[tuple[str, T]] = []

        def attempt() -> T:
            self._begin("ISOLATION LEVEL READ COMMITTED")
            self._sql(_WRITER_LOCK)
            # With the lock ours, an earlier try has either committed or rolled back for good.
            if unconfirmed and self._was_committed(unconfirmed[0][0]):
                self._sql("COMMIT")
                return unconfirmed[0][1]
            if (found := self._stored_version()) < FORMAT_VERSION:
                self._upgrade(found)
            result = body()
            receipt = self._leave_receipt()
            unconfirmed[:] = [(receipt, result)]
            self._sql(f"NOTIFY {_CHANNEL}; COMMIT")
            return result

        return self._retrying(attempt)

    def _leave_receipt(self) -> str:
        # Not pg_xact_status: after a crash the server can give a lost transaction's id away.
        receipt = os.urandom(12).hex()
        self._sql(
            "WITH old AS (DELETE FROM nbtasks_receipts WHERE at < now() - interval '1 hour') "
            "INSERT INTO nbtasks_receipts VALUES (?, now())",
            (receipt,),
        )
        return receipt

    def _was_committed(self, receipt: str) -> bool:
        query = "SELECT 1 FROM nbtasks_receipts WHERE receipt = ?"
        return self._find_tables() and bool(self._sql(query, (receipt,)))

    def _retrying(self, attempt: Callable[[], T]) -> T:
        patience = seconds_setting("NBTASKS_RETRY_SECONDS", 60, may_be_zero=True)
        deadline, pause = None, 0.02
        while True:
            try:
                self._now = None
                if self._db is None:
                    self._open()
                return attempt()
            except psycopg.Error as error:
                lost = self._db is None or self._db.closed
                self.abort()
                deadline = deadline or time.monotonic() + patience
                reason = one_line(str(error), 300)
                if not (lost and self._was_reached) or time.monotonic() > deadline:
                    break
            except BaseException:
                self.abort()
                raise
            time.sleep(pause)
            pause = min(pause * 2, 1.0)
        advice = "Check the address, your rights, and that the server is running."
        if 0 < self._version < FORMAT_VERSION:
            advice += " It is from an older nbtasks, so its owner must be the first to open it."
        # Raised outside `except`, so that it lacks the driver's traceback and arguments.
        raise StoreError(f"Cannot use the board at {self.label}: {reason}. {advice}")

    def _open(self) -> None:
        parameters, self._search_path = _parameters(self._url)
        self._db = psycopg.connect(**parameters, autocommit=True)
        self._was_reached = True
        self._is_pooled = _is_pooled(self._db)
        if self._is_pooled:
            self._db.prepare_threshold = None

    def leases(self) -> dict[str, float]:
        return dict(self._sql(_LEASES, (lease_seconds(),)))

    def stay_connected(self, holder: str) -> None:
        """The kernel keeps an idle connection alive even while a C call stops all our threads.

        It is a second one, since the server ends the first if that stalls in a transaction.
        Behind a pooler no connection to the server is ours.
        """
        if self._is_pooled or time.time() < self._present_at + lease_seconds() / 5:
            return
        self._present_at = time.time()
        # If this fails, the lease still counts, and its next renewal connects again.
        with suppress(psycopg.Error):
            if self._presence is None or self._presence.closed:
                self._presence = psycopg.connect(**_parameters(self._url)[0], autocommit=True)
            self._presence.execute(_SHOW_PRESENCE, (holder,))

    def leave_to_parent(self) -> None:
        """In a forked child, drop the connections without ending the parent's sessions."""
        for db in filter(None, (self._db, self._presence)):
            with suppress(psycopg.Error), open(os.devnull, "r+b") as nowhere:
                os.dup2(nowhere.fileno(), db.fileno(), inheritable=False)
        self.close()

    def now(self) -> datetime:
        if self._now is None:
            self._now = self._sql("SELECT clock_timestamp()")[0][0].astimezone(UTC)
        assert self._now is not None
        return self._now

    def abort(self) -> None:
        if self._db is None or self._db.info.transaction_status == TransactionStatus.IDLE:
            return
        try:
            self._db.execute("ROLLBACK")
        except psycopg.Error:
            db, self._db = self._db, None
            db.close()

    def close(self) -> None:
        connections = (self._db, self._presence)
        self._db, self._presence, self._present_at = None, None, 0.0
        for db in filter(None, connections):
            db.close()


class Listener:
    """Sleeps until some client commits, on a connection of its own.

    Behind a pooler it only sleeps, since no session there is ours to listen on.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._db: psycopg.Connection[Any] | None = None

    def wait(self, seconds: float) -> None:
        """Returns early on a commit, and after connecting, since one may have been missed."""
        try:
            if self._db is None:
                self._db = psycopg.connect(**_parameters(self._url)[0], autocommit=True)
                if not _is_pooled(self._db):
                    self._db.execute(f"LISTEN {_CHANNEL}")
            else:
                list(self._db.notifies(timeout=seconds, stop_after=1))
        except psycopg.Error:
            self.close()
            time.sleep(seconds)

    def close(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            db.close()
