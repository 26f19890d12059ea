"""The commands that start a server: `nbtasks serve`, `mcp` and `demo`."""

import argparse
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

from nbtasks.board.board import Board
from nbtasks.board.feed import Feed
from nbtasks.board.location import find_project, locate
from nbtasks.commands.arguments import BOARD, PLAN, Misuse
from nbtasks.commands.logs_and_export import add_filters, filters
from nbtasks.commands.terminal import say
from nbtasks.core.errors import (
    InvalidInput,
    MissingExtra,
    NbtasksError,
    install_command,
    missing_extra,
)

TOKEN_VARIABLE = "NBTASKS_TOKEN"
# Clients give up on a long call, or go on without it, so the agent asks again instead.
_ASK_SECONDS = 50
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the notebooks. In an editable install they are only in the checkout.
_HOMES = (_PACKAGE / "notebooks", _PACKAGE.parents[1] / "notebooks")
_TOUR = "tour.ipynb"


def configure_serve(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_serve)
    add_filters(parser)
    add = parser.add_argument
    add("--board", metavar="LOCATION", help="Serve this board instead of logs, such as: --board .")
    add("--port", type=int, default=8765, metavar="N", help="8765 unless given; 0 is any free one")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="Any but loopback needs a token")
    add("--token", metavar="SECRET", help=f"Require it of every request; or set {TOKEN_VARIABLE}")
    add("--answer", action="store_true", help="With --board: answer requests, pause and resume")


def _run_serve(args: argparse.Namespace) -> int:
    try:
        import uvicorn

        from nbtasks.logs.logs import open_logs
        from nbtasks.server.app import create_app
        from nbtasks.server.guard import for_own_user, is_loopback, socket_owners
    except ImportError:
        raise missing_extra("nbtasks serve", "server") from None

    token = args.token or os.environ.get(TOKEN_VARIABLE) or None
    if args.answer and not args.board:
        raise Misuse("--answer is for a board. Add: --board .")
    if args.board and args.source:
        raise Misuse("Give either SOURCE or --board, not both.")
    if args.board and (given := [name for name, value in filters(args).items() if value]):
        raise Misuse(f"--{given[0]} is for logs. Give either that or --board, not both.")
    if not 0 <= args.port < 2**16:
        raise Misuse(f"The port is {args.port}. Choose one from 0 to 65535.")
    if not (token or args.answer or is_loopback(args.host)):
        raise Misuse(
            f"Other machines could read your logs at {args.host!r}, so that needs a token. "
            f"Set {TOKEN_VARIABLE}, or give --token."
        )
    source: object
    if args.board:
        source = Board(_board_at(args.board))
    else:
        source = open_logs(args.source or None, **filters(args))
    with _listening(args.host, args.port) as listener:
        port = listener.getsockname()[1]
        # One that was given may be long-lived, and our output may go to a log.
        shown_token = "TOKEN" if token and args.answer else token
        # Where the system does not say who is calling, only a token keeps other users out.
        if not token and (args.answer or not socket_owners(port, 0)):
            token = shown_token = secrets.token_urlsafe(24)
        app = create_app(source, token=token, answer=args.answer)
        host = f"[{args.host}]" if ":" in args.host else args.host
        query = f"?token={quote(shown_token, safe='')}" if shown_token else ""
        url = f"http://{host}:{port}/{query}"
        rights = "whoever has the token can answer" if args.answer else "read-only"

        class Server(uvicorn.Server):
            async def main_loop(self) -> None:  # Only from here on does Ctrl-C end it quietly.
                print(f"Serving {url} ({rights}). Stop with Ctrl-C.", flush=True)
                await super().main_loop()

        guarded = app if token else for_own_user(app, port)
        # No access log, which would record the token.
        Server(uvicorn.Config(guarded, log_level="warning", access_log=False)).run([listener])
    return 0


def _board_at(given: str) -> str:
    """The project that holds the given folder. The server cannot create a board."""
    location = locate(given)
    if location.url or not location.folder:
        return given
    if not os.path.isdir(location.folder):
        raise Misuse(f"There is no folder {location.folder}. Give --board the project's folder.")
    project = find_project(location.folder)
    if project != location.folder:
        say(f"Showing the board of {project}, the project that holds {given!r}.")
    if not Feed(Board(project)).plans():
        say(f"{project} has no tasks yet. They will show when they are added.")
    return project


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise NbtasksError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another --port or --host."
        ) from None


def configure_mcp(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_mcp)
    BOARD.add_to(parser)
    PLAN.add_to(parser)
    parser.add_argument("--actor", metavar="NAME", help="The agent's name in the history")
    parser.add_argument("--owner", metavar="NAME", help="Take only tasks of this owner, or of none")
    parser.add_argument(
        "--ask",
        nargs="?",
        type=float,
        const=_ASK_SECONDS,
        metavar="SECONDS",
        help=f"Offer ask_person, which waits this long in each call (default {_ASK_SECONDS})",
    )
    parser.add_argument("--basic", action="store_true", help="Offer only the four plan tools")


def _run_mcp(args: argparse.Namespace) -> int:
    from nbtasks.agents.plan_tools import PlanTools
    from nbtasks.commands.doctor import packages_of

    for package in packages_of("mcp"):
        if package.is_too_old:
            raise MissingExtra(f"{package} is too old. Run: {install_command('mcp')}")
    try:
        from nbtasks.agents.mcp_server import serve
    except ImportError:
        raise missing_extra("nbtasks mcp", "mcp") from None
    if args.basic and args.ask is not None:
        raise InvalidInput("--basic offers only the four plan tools. Leave out --basic or --ask.")
    board = Board(args.board, plan=args.plan or "main", actor=args.actor)
    plan = PlanTools(board, owner=args.owner, ask=args.ask is not None, timeout=args.ask)
    serve(plan, basic=args.basic)
    return 0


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
