"""A private PostgreSQL server on a free loopback port."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.needs import require
from tests.support.ports import free_port


def find_program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    found = debian[-1] if debian else shutil.which(name)
    if not found:
        raise RuntimeError("The tests need PostgreSQL's server: apt-get install postgresql")
    return str(found)


class Postgres:
    def __init__(self, *, durable=False, standby_of=None):
        require("postgres")
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="trunkline-postgres-"))
        self.options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -c max_connections=200"
        self.options += "" if durable else " -c fsync=off -c full_page_writes=off"
        self.user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        if standby_of:
            self.run("pg_basebackup", "-d", standby_of.url(), "-R", "-N", "-c", "fast")
        else:
            self.run("initdb", "-U", "trunkline", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")

    def run(self, program, *arguments):
        command = [find_program(program), "-D", str(self.folder / "data"), *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, capture_output=True)

    def start(self):
        self.run("pg_ctl", "-w", "-l", str(self.folder / "log"), "-o", self.options, "start")

    def stop(self, mode="fast"):
        self.run("pg_ctl", "-w", "-m", mode, "stop")

    def promote(self):
        self.run("pg_ctl", "-w", "promote")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://trunkline@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)
