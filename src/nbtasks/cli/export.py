"""`nbtasks export`."""

from __future__ import annotations

import argparse
import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from nbtasks.cli.log_source import add_source, read_source
from nbtasks.core.errors import InvalidInput, NbtasksWarning
from nbtasks.core.files import atomic_write
from nbtasks.core.text import counted, one_line
from nbtasks.frames.schema import ALL_LOG_FRAMES

if TYPE_CHECKING:
    from nbtasks.board.board import Board
    from nbtasks.logs.logs import Logs

_BOARD_FRAMES = ("tasks", "events")


def configure_export(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_export)
    add_source(parser)
    parser.add_argument(
        "--to",
        required=True,
        metavar="PATH",
        help="By its ending: a .parquet folder (an archive, which is added to), .csv or .html",
    )
    parser.add_argument(
        "--frame",
        choices=list(ALL_LOG_FRAMES),
        metavar="NAME",
        help=f"The frame that a .csv holds: {', '.join(ALL_LOG_FRAMES)} (default: tasks)",
    )
    parser.add_argument(
        "--text",
        action="store_true",
        help="Keep replies and the calls' input and output in an archive or report, secrets masked",
    )
    parser.add_argument("--board", metavar="LOCATION", help="Export this board instead of logs")
    parser.add_argument("--plan", help="Export this plan of the board instead of logs")


def _run_export(args: argparse.Namespace) -> int:
    target = Path(args.to).expanduser()
    ending = target.suffix.lower()
    if ending not in (".parquet", ".csv", ".html"):
        raise InvalidInput(f"--to {args.to!r} must end in .parquet, .csv or .html.")
    if args.frame and ending != ".csv":
        raise InvalidInput(f"--frame is for .csv; a {ending} export has every frame. Leave it out.")
    if args.text and ending == ".csv":
        raise InvalidInput("--text is for .parquet and .html. For a .csv, give --frame messages.")
    try:
        if ending == ".parquet":
            done = _write_archive(args, target)
        elif ending == ".csv":
            done = _write_csv(_source(args), args.frame or "tasks", target)
        else:
            from nbtasks.views.report import write_report

            write_report(_source(args), target, text=args.text)
            done = f"Wrote {target}"
    except OSError as error:
        cause = error.strerror or error
        raise InvalidInput(f"Cannot write {target}: {cause}. Choose another path.") from error
    print(one_line(done))
    return 0


def _is_board(args: argparse.Namespace) -> bool:
    return args.board is not None or args.plan is not None


def _source(args: argparse.Namespace) -> Board | Logs:
    if not _is_board(args):
        return read_source(args)
    if args.source:
        raise InvalidInput("Give either logs or --board/--plan, not both.")
    if args.frame not in (None, *_BOARD_FRAMES):
        raise InvalidInput(
            f"A board has no frame {args.frame!r}. Use {' or '.join(_BOARD_FRAMES)}."
        )
    from nbtasks.board.board import Board

    return Board(args.board, plan=args.plan or "main")


def _write_csv(source: Board | Logs, name: str, target: Path) -> str:
    from nbtasks.frames.csv_file import write_csv

    frame = getattr(source, name)
    with atomic_write(target) as file:
        # Without the mark, Excel misreads any text that is not ASCII.
        text = io.TextIOWrapper(file, "utf-8-sig", newline="")
        write_csv(frame, text)
        text.detach()
    return f"Wrote {counted(len(frame), 'row')} of {name} to {target}"


def _write_archive(args: argparse.Namespace, target: Path) -> str:
    if _is_board(args):
        raise InvalidInput("A board exports as .csv or .html. To keep it whole: nbtasks backup")
    if args.session or args.as_of:
        raise InvalidInput("An archive holds whole sessions. Use --since, --until or --project.")
    from nbtasks.logs.archiving import write_archive
    from nbtasks.logs.files.sources import resolve
    from nbtasks.logs.options import make_options
    from nbtasks.logs.problems import summarise

    options = make_options(args.since, args.until, args.project, agent=args.agent, tz=args.tz)
    sources = resolve(args.source or None, args.agent)
    written = write_archive(sources, target, options, strict=args.strict, text=args.text)
    if written.problems:
        message = summarise(written.problems, f"{target / 'problems'} lists")
        warnings.warn(message, NbtasksWarning, stacklevel=1)
    return f"{target} holds {counted(written.sessions, 'session')}, {written.added:,} of them new"
