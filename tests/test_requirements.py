"""What the project asks to have installed, and what it says when that is not so."""

import json
import os
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement

from nbtasks.cli.main import main
from nbtasks.core.errors import EXTRAS, install_command
from tests.support.needs import need_module

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
# From pip-freeze.txt in https://github.com/googlecolab/backend-info, as of 2026-08-19.
COLAB = {
    "anywidget": "0.9.21",
    "filelock": "3.32.3",
    "ipython": "7.34.0",
    "ipywidgets": "7.7.1",
    "nbformat": "5.11.1",  # From a later listing.
    "packaging": "26.3",
    "pandas": "2.2.3",
    "platformdirs": "4.11.3",
    "psutil": "5.9.5",
    "pyarrow": "18.1.0",
    "tqdm": "4.67.3",
    "traitlets": "5.7.1",
    "wcwidth": "0.8.2",
}


def run_beside(folder, installed, *words):
    """Run a command that finds these versions installed."""
    for name, number in installed.items():
        info = folder / f"{name}-{number}.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {number}\n")
    command = [sys.executable, "-m", "nbtasks", *words]
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    return subprocess.run(command, env=environment, input="", capture_output=True, text=True)


def test_the_install_commands_ask_for_what_the_project_declares():
    asked = {extra: shlex.split(install_command(extra))[2:] for extra in EXTRAS}
    assert asked == PROJECT["optional-dependencies"]


def test_installing_in_colab_replaces_none_of_its_packages():
    wanted = {each.name: each.specifier for each in map(Requirement, PROJECT["dependencies"])}
    assert wanted.keys() - COLAB.keys() == {"genai-prices", "msgspec"}  # Colab has neither.
    assert [name for name, number in COLAB.items() if number not in wanted[name]] == []


def test_doctor_gives_each_extras_versions_and_says_which_are_too_old(tmp_path):
    need_module("starlette")
    installed = {"mcp": "1.9.4", "psycopg": "3.10.0", "uvicorn": "1.0.0rc1"}
    done = run_beside(tmp_path, installed, "doctor", "--json")
    said = [(line["state"], line["detail"]) for line in json.loads(done.stdout)]
    assert ("warn", 'mcp is too old: mcp 1.9.4. Run: pip install "mcp>=1.21.1"') in said
    assert ("ok", "postgres: psycopg 3.10.0") in said
    assert ("ok", f"server: starlette {version('starlette')}, uvicorn 1.0.0rc1") in said


def test_doctor_names_the_part_of_an_extra_that_is_missing(monkeypatch, capsys):
    monkeypatch.setitem(EXTRAS, "lab", ("pytest>=7", "nbtasks-absent>=1"))
    assert main(["doctor", "--json"]) == 0
    lab = next(line for line in json.loads(capsys.readouterr().out) if line["subject"] == "extras")
    assert (lab["state"], lab["detail"].partition(".")[0]) == ("off", "lab lacks nbtasks-absent")


def test_the_mcp_server_refuses_an_sdk_that_is_too_old(tmp_path):
    done = run_beside(tmp_path, {"mcp": "1.18.0"}, "mcp")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert 'mcp 1.18.0 is too old. Run: pip install "mcp>=1.21.1"' in done.stderr
