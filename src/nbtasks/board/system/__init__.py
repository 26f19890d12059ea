"""Everything that differs between POSIX and Windows, behind one set of names."""

import sys

if sys.platform == "win32":
    from nbtasks.board.system import windows as native
else:
    from nbtasks.board.system import posix as native

__all__ = ["native"]
