"""`nbtasks install`."""

from __future__ import annotations

import argparse

from nbtasks.core.text import inert
from nbtasks.verbs.spec import Misuse


def add_target(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "target",
        choices=("claude-code", "skill"),
        help="The hooks and the task tools setting, or the skill that teaches an agent this CLI",
    )
    add("--user", action="store_true", help="For all your projects, not only this one")
    add("--folder", metavar="PATH", help="With skill: another agent's folder of skills")
    add("--dry-run", action="store_true", help="Show the changes without making them")


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument(
        "--all-tools", action="store_true", help="With claude-code: log every tool call and prompt"
    )


def run(args: argparse.Namespace) -> int:
    from nbtasks.agents.claude_code.installer import install_hooks, install_skill

    check_target(args)
    if args.target == "claude-code":
        return tell(install_hooks(user=args.user, all_tools=args.all_tools, dry_run=args.dry_run))
    if args.all_tools:
        raise Misuse("--all-tools goes with claude-code, not with skill.")
    return tell(install_skill(user=args.user, folder=args.folder, dry_run=args.dry_run))


def check_target(args: argparse.Namespace) -> None:
    if args.folder and args.target != "skill":
        raise Misuse("--folder goes with skill. Hooks go in this project, or with --user in all.")


def tell(lines: list[str]) -> int:
    print(inert("\n".join(lines)))
    return 0
