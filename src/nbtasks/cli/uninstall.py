"""`nbtasks uninstall`."""

from __future__ import annotations

import argparse

from nbtasks.cli.install import add_target, check_target, tell


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)


def run(args: argparse.Namespace) -> int:
    from nbtasks.agents.claude_code.installer import uninstall_hooks, uninstall_skill

    check_target(args)
    if args.target == "claude-code":
        return tell(uninstall_hooks(user=args.user, dry_run=args.dry_run))
    return tell(uninstall_skill(user=args.user, folder=args.folder, dry_run=args.dry_run))
