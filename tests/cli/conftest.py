import json
import os
import subprocess
import sys

import pytest

from nbtasks.cli.main import main


class Program:
    """`nbtasks`, in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def attempt(self, *arguments):
        code = main(list(map(str, arguments)))
        return code, *self._capsys.readouterr()

    def __call__(self, *arguments):
        code, out, err = self.attempt(*arguments)
        assert (code, err) == (0, "")
        return out

    def json(self, *arguments):
        return json.loads(self("--json", *arguments))

    def error(self, *arguments):
        code, out, err = self.attempt(*arguments)
        assert (code in (1, 2), out, err.count("\n")) == (True, "", 1), err
        return err


@pytest.fixture
def nbtasks(capsys):
    return Program(capsys)


@pytest.fixture
def spawn():
    """`nbtasks`, as a process of its own."""

    def start(*arguments, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "nbtasks", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **variables},
        )

    return start
