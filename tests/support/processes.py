"""Real processes for tests, and waiting on conditions."""

import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

from nbtasks.board.system import native


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return result


def is_gone(pid):
    return native.process_start(pid) is None


def _command(code, arguments):
    prelude = "import os, sys, time\nfrom nbtasks import Board\n"
    return [sys.executable, "-u", "-c", prelude + textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments, **options):
    done = subprocess.run(_command(code, arguments), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@contextmanager
def python_process(code, *arguments):
    """A child with pipes, killed on exit."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(_command(code, arguments), **pipes) as child:
        try:
            yield child
        finally:
            child.kill()
