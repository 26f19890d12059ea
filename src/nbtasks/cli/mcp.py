"""`nbtasks mcp`."""

from __future__ import annotations

import argparse

from nbtasks.cli.tasks import add_option
from nbtasks.core.extras import missing_extra
from nbtasks.verbs.spec import BOARD, PLAN


def configure(parser: argparse.ArgumentParser) -> None:
    add_option(parser, BOARD)
    add_option(parser, PLAN)
    parser.add_argument("--actor", metavar="NAME", help="The agent's name in the history")
    parser.add_argument("--basic", action="store_true", help="Offer only the four plan tools")


def run(args: argparse.Namespace) -> int:
    from nbtasks.agents.plan_tools import PlanTools
    from nbtasks.board.board import Board

    try:
        from nbtasks.agents.mcp_server import serve
    except ImportError:
        raise missing_extra("nbtasks mcp", "mcp") from None
    plan = PlanTools(Board(args.board, plan=args.plan or "main", actor=args.actor))
    serve(plan, basic=args.basic)
    return 0
