"""`nbtasks serve`."""

from __future__ import annotations

import argparse
import os
import socket
from typing import TYPE_CHECKING
from urllib.parse import quote

from nbtasks.board.location import find_project, locate
from nbtasks.cli.log_source import add_filters, filters
from nbtasks.core.errors import NbtasksError
from nbtasks.core.extras import missing_extra
from nbtasks.verbs.spec import Misuse
from nbtasks.verbs.terminal import say

if TYPE_CHECKING:
    from nbtasks.logs.logs import Logs

TOKEN_VARIABLE = "NBTASKS_TOKEN"


def configure_serve(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_serve)
    add_filters(parser)
    add = parser.add_argument
    add("--board", metavar="LOCATION", help="Serve this board instead of logs, such as: --board .")
    add("--port", type=int, default=8765, metavar="N", help="8765 unless given; 0 is any free one")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="Any but loopback needs a token")
    add("--token", metavar="SECRET", help=f"Require it of every request; or set {TOKEN_VARIABLE}")


def _run_serve(args: argparse.Namespace) -> int:
    try:
        import uvicorn

        from nbtasks.server.app import create_app
        from nbtasks.server.guard import is_loopback
    except ImportError:
        raise missing_extra("nbtasks serve", "server") from None
    from nbtasks.board.board import Board

    token = args.token or os.environ.get(TOKEN_VARIABLE) or None
    if args.board and args.source:
        raise Misuse("Give either SOURCE or --board, not both.")
    if args.board and (given := [name for name, value in filters(args).items() if value]):
        raise Misuse(f"--{given[0]} is for logs. Give either that or --board, not both.")
    if not 0 <= args.port < 2**16:
        raise Misuse(f"The port is {args.port}. Choose one from 0 to 65535.")
    if token is None and not is_loopback(args.host):
        raise Misuse(
            f"Other machines could read your logs at {args.host!r}, so that needs a token. "
            f"Set {TOKEN_VARIABLE}, or give --token."
        )
    app = create_app(Board(_board_at(args.board)) if args.board else _logs(args), token=token)
    with _listening(args.host, args.port) as listener:
        host = f"[{args.host}]" if ":" in args.host else args.host
        query = f"?token={quote(token, safe='')}" if token else ""
        url = f"http://{host}:{listener.getsockname()[1]}/{query}"

        class Server(uvicorn.Server):
            async def main_loop(self) -> None:  # Only from here on does Ctrl-C end it quietly.
                print(f"Serving {url} (read-only). Stop with Ctrl-C.", flush=True)
                await super().main_loop()

        # No access log, which would record the token.
        Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
    return 0


def _logs(args: argparse.Namespace) -> Logs:
    from nbtasks.logs.read import open_logs

    return open_logs(args.source or None, **filters(args))


def _board_at(given: str) -> str:
    """The project that holds the given folder. A read-only server cannot create a board."""
    from nbtasks.board.board import Board
    from nbtasks.board.feed import Feed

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
