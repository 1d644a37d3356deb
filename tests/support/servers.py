"""Real PostgreSQL and Redis servers on loopback, and child processes."""

import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

ROOT = Path(__file__).parents[2]
PASSWORD = "hunter2-secret"
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def python(code, *arguments, **options):
    """Start a script in a process of its own."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, **options)


def output_of(process, seconds=240):
    try:
        output, _ = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert process.returncode == 0
    return output


def chatkeep(*arguments, stdin="", cwd=None):
    command = [sys.executable, "-m", "chatkeep", *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, cwd=cwd, timeout=600
    )


def postgres_programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return found[-1] and Path(found[-1]).parent


class Postgres:
    def __init__(self, fsync=True):
        self.port, self._fsync, self._databases = free_port(), fsync, []
        self.folder = Path(tempfile.mkdtemp(prefix="chatkeep-pg-"))
        self._numbers = itertools.count()
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run(
            "initdb",
            "-U",
            "chat",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
            "--pwfile",
            "password",
        )
        self.start()

    def _run(self, program, *arguments):
        command = [postgres_programs() / program, "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self.folder, user=self._user, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "fast")

    def url(self, name="postgres"):
        return f"postgresql://chat:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"chat{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        self._databases.append(name)
        return self.url(name)

    def drop_databases(self):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            while self._databases:
                connection.execute(f"DROP DATABASE IF EXISTS {self._databases.pop()} WITH (FORCE)")

    @contextmanager
    def pooled(self, url, mode):
        """The same database, through PgBouncer."""
        port, settings = free_port(), self.folder / "pgbouncer.ini"
        (self.folder / "users").write_text(f'"chat" "{PASSWORD}"\n')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\npool_mode = {mode}\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_file = users\n"
        )
        command = [PGBOUNCER, "--quiet", settings]
        with subprocess.Popen(command, cwd=self.folder, user=self._user) as pooler:
            try:
                wait_until(lambda: listening(port))
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)


def bytes_of(path):
    """Of a SQLite file and those beside it. Another process reads, so this one keeps its locks."""
    files = [path, *path.parent.glob(f"{path.name}?*")]
    return subprocess.run(["cat", *files], capture_output=True).stdout
