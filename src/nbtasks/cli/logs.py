"""`nbtasks logs`."""

from __future__ import annotations

import argparse
import textwrap
from typing import Any

from nbtasks.cli.log_source import add_source, read_source
from nbtasks.core.text import one_line
from nbtasks.frames.schema import ALL_LOG_FRAMES, SPEND_BY
from nbtasks.logs.history.gc_pause import gc_paused
from nbtasks.verbs.spec import JSON, Misuse, unknown
from nbtasks.verbs.terminal import json_text

_IN_JSON = ("sessions", "prompts", "tasks", "findings", "problems")


def configure_logs(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_logs)
    add_source(parser)
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--frame", metavar="NAME", help=f"Print one frame whole: {', '.join(ALL_LOG_FRAMES)}")
    instead("--search", metavar="TEXT", help="Find text in messages, inputs and outputs")
    instead("--compare", nargs=2, metavar=("A", "B"), help="Two sessions, task by task")
    instead(
        "--by",
        action="append",
        metavar="KEY",
        help=f"Tokens and cost by {', '.join(SPEND_BY)}; join several with commas",
    )
    parser.add_argument(
        "--top", type=int, default=10, metavar="N", help="Rows in each part of the report (10)"
    )
    JSON.add_to(parser)
    parser.epilog = (
        "examples:\n"
        "  nbtasks logs --since 7d\n"
        "  nbtasks logs --by day,model --agent all\n"
        "  nbtasks logs --search 'rate limit'\n"
        "  nbtasks logs --session 3f2a\n"
        "  nbtasks logs runs/ --frame tasks --json"
    )


def _run_logs(args: argparse.Namespace) -> int:
    if args.frame not in (None, *ALL_LOG_FRAMES):
        raise Misuse(
            f"{unknown('frame', args.frame, ALL_LOG_FRAMES)} "
            f"There are: {', '.join(ALL_LOG_FRAMES)}."
        )
    if args.top < 1:
        raise Misuse(f"--top is {args.top}. Give 1 or more.")
    keys = [key.strip() for given in args.by or () for key in given.split(",")]
    if wrong := [key for key in keys if key not in SPEND_BY]:
        raise Misuse(f"{unknown('key', wrong[0], SPEND_BY)} There are: {', '.join(SPEND_BY)}.")
    logs = read_source(args)
    with gc_paused():  # Importing pandas makes many objects, and no garbage.
        from nbtasks.cli import frame_text, log_report
        from nbtasks.frames.build import json_records
        from nbtasks.logs.logs import contents_of

    if args.compare:
        frame = logs.compare(*args.compare)
        sides = (logs.session(name) for name in args.compare)
        print(json_text(json_records(frame)) if args.json else log_report.compared(frame, *sides))
    elif args.search is not None:
        hits = json_records(logs.search(args.search))
        print(json_text(hits) if args.json else _listed(hits, args.search))
    elif keys and args.json:
        print(json_text(json_records(log_report.spend_by(logs, keys))))
    elif keys:
        print(log_report.spend_table(logs, keys))
    elif args.frame:
        frame = getattr(logs, args.frame)
        print(json_text(json_records(frame)) if args.json else frame_text.whole_frame(frame))
    elif args.json:
        frames = {name: json_records(getattr(logs, name)) for name in _IN_JSON}
        spend = json_records(log_report.spend_by_phase(logs))
        print(
            json_text({**frames, "spend": spend, "why_no_tasks": contents_of(logs).why_no_tasks()})
        )
    else:
        print(log_report.report(logs, args.top))
    return 0


def _listed(hits: list[dict[str, Any]], text: str) -> str:
    lines = []
    for hit in hits:
        when = (hit["timestamp"] or "")[:16].replace("T", " ")
        facts = (hit["session_id"][:8], when, hit["where"], hit["call_id"])
        lines.append(one_line(" · ".join(filter(None, facts)), 100))
        lines += textwrap.wrap(hit["excerpt"], 100, initial_indent="  ", subsequent_indent="  ")
    return "\n".join(lines) or one_line(f"No message, input or output holds {text!r}.")
