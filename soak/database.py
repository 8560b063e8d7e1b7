"""PostgreSQL that can fail over to a standby, and act as if its disk were full."""

import time
from contextlib import ExitStack
from typing import Self

import psycopg

from bench.processes import BenchError, free_port
from tests.support.postgres import Postgres

SYNC_SECONDS = 60

# Filling a real disk would need root. So each write raises the error that PostgreSQL then gives.
DISK = """
CREATE SCHEMA soak;
CREATE TABLE soak.disk AS SELECT false AS is_full;
CREATE FUNCTION soak.write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF (SELECT is_full FROM soak.disk) THEN
        RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device';
    END IF;
    RETURN NULL;
END $$;
DO $$ DECLARE name text; BEGIN
    FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP
        EXECUTE format(
            'CREATE TRIGGER disk BEFORE INSERT OR UPDATE ON %I EXECUTE FUNCTION soak.write()', name
        );
    END LOOP;
END $$
"""


class Replicated:
    """One URL with two ports. The primary is at one, and the next standby takes the other."""

    def __init__(self) -> None:
        self._closing = ExitStack()
        self.primary = Postgres(durable=True)
        self._spare_port = free_port()

    def __enter__(self) -> Self:
        self._closing.enter_context(self.primary)
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def url(self) -> str:
        hosts = (f"host=127.0.0.1:{port}" for port in (self.primary.port, self._spare_port))
        return f"postgresql://trunkline@/postgres?{'&'.join(hosts)}"

    def install_disk(self) -> None:
        self.primary.execute(DISK)

    def set_disk(self, *, full: bool) -> None:
        self.primary.execute(f"UPDATE soak.disk SET is_full = {full}")

    def fail_over(self) -> None:
        """Kill the primary and promote a synchronous standby, which has every reported commit."""
        old, standby = self.primary, Postgres(durable=True, standby_of=self.primary)
        standby.options += f" -p {self._spare_port}"
        standby.port = self._spare_port
        with ExitStack() as starting:
            starting.enter_context(standby)
            old.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
            old.execute("SELECT pg_reload_conf()")
            self._wait_for_standby()
            old.stop("immediate")
            standby.promote()
            self._closing.close()
            self._closing = starting.pop_all()
        self.primary, self._spare_port = standby, old.port

    def _wait_for_standby(self) -> None:
        is_synchronous = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"
        with psycopg.connect(self.primary.url(), autocommit=True) as connection:
            for _ in range(SYNC_SECONDS * 10):
                time.sleep(0.1)
                if connection.execute(is_synchronous).rowcount:
                    # This commit waits for the standby, which then has all earlier ones too.
                    connection.execute("UPDATE soak.disk SET is_full = false")
                    return
        raise BenchError("The standby did not catch up.")
