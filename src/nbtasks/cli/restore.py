"""`nbtasks restore`."""

from __future__ import annotations

import argparse

from nbtasks.board.backup import restore
from nbtasks.cli.backup import carry, configure

__all__ = ["configure", "run"]


def run(args: argparse.Namespace) -> int:
    return carry(args, restore, "Restored {} from {}")
