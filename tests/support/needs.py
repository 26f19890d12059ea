"""Skip a test for a user who lacks a program or data. In CI a missing program is a failure."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

DATA_VARIABLE = "NBTASKS_TEST_DATA"


def lacking(reason):
    if os.environ.get("NBTASKS_TEST_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def need_program(*names):
    """The path of the first of these programs that is installed."""
    for name in names:
        if path := shutil.which(name):
            return path
    return lacking(f"{names[0]} is not installed")


def need_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return lacking(f"the Python package {name} is not installed")


def need_data(*parts):
    """A path in the folder of outside logs, which are read in place. A clone has none."""
    root = os.environ.get(DATA_VARIABLE)
    if not root:
        reason = f"{DATA_VARIABLE} does not name a folder of captured and public logs"
        pytest.skip(reason, allow_module_level=True)
    return Path(root).joinpath(*parts)
