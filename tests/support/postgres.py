"""A throw-away PostgreSQL server on loopback."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile

PASSWORD = "s3cret-Pass"


def find_programs():
    """The folder that holds initdb and pg_ctl, or None. Debian keeps it off the PATH."""
    found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))[::-1]]
    folders = (os.path.dirname(os.path.realpath(path)) for path in found if path)
    return next((folder for folder in folders if os.path.exists(f"{folder}/pg_ctl")), None)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, *, fsync=False):
        self.programs = find_programs()
        self.folder = tempfile.mkdtemp(prefix="nbtasks-postgres-")
        self.port = free_port()
        self.options = f"-p {self.port} -h 127.0.0.1 -k '' -N 200" + ("" if fsync else " -F")
        self._numbers = itertools.count()
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None

    def __enter__(self):
        with open(f"{self.folder}/password", "w") as file:
            file.write(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "team", "-A", "password", "--pwfile=password", "-E", "UTF8", "-N")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        subprocess.run(
            [f"{self.programs}/{program}", "-D", "data", *arguments],
            cwd=self.folder,
            user=self._user,
            env={"PATH": os.defpath, "LC_ALL": "C"},
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", self.options)

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def url(self, database="postgres", port=None):
        return f"postgresql://team:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def new_board_url(self):
        """An empty schema of its own, which is much quicker to make than a database."""
        import psycopg

        name = f"board_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as db:
            db.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?sslmode=disable&options=-csearch_path%3D{name}"
