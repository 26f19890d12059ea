"""`nbtasks demo`."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from nbtasks.core.errors import NbtasksError
from nbtasks.core.extras import missing_extra

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the notebooks. In an editable install they are only in the checkout.
_HOMES = (_PACKAGE / "notebooks", _PACKAGE.parents[1] / "notebooks")
_TOUR = "tour.ipynb"


def configure_demo(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_demo, parse=_parse_demo)
    parser.add_argument(
        "--folder", help="Where to put the notebooks, keeping any that are there; else a new folder"
    )
    parser.epilog = "Other options, such as --no-browser and --port, go to JupyterLab."


def _parse_demo(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    args, for_lab = parser.parse_known_args(arguments)
    args.for_lab = for_lab
    return args


def _run_demo(args: argparse.Namespace) -> int:
    if find_spec("jupyterlab") is None:
        raise missing_extra("The demo", "lab")
    folder = _prepare(args.folder)
    print(f"The tour is in {folder}. Press Ctrl-C twice to stop JupyterLab.", flush=True)
    command = [sys.executable, "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{_TOUR}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0 and "--allow-root" not in args.for_lab:
        command.append("--allow-root")
    environment = {
        **os.environ,
        # The tour must reach no board of the user's, and its terminals must find `nbtasks`.
        "NBTASKS_BOARD": str(folder),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        "JUPYTER_PREFER_ENV_PATH": "1",  # This Python's kernel, which is sure to have nbtasks.
        "JUPYTERLAB_WORKSPACES_DIR": str(folder / ".jupyter-workspaces"),
    }
    command += args.for_lab
    os.chdir(folder)
    if sys.platform != "win32":
        os.execve(sys.executable, command, environment)  # So that signals go to JupyterLab itself.
    return subprocess.call(command, env=environment)


def _prepare(given: str | None) -> Path:
    home = next((home for home in _HOMES if (home / _TOUR).is_file()), None)
    if home is None:
        raise NbtasksError(f"{_TOUR} is missing from {_HOMES[0]}. Install nbtasks again.")
    folder = Path(given or tempfile.mkdtemp(prefix="nbtasks-demo-")).expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in home.glob("*.ipynb"):
        if not (folder / notebook.name).exists():
            shutil.copyfile(notebook, folder / notebook.name)
    return folder
