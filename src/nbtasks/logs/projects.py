"""The project that a working folder belongs to, on any system."""

from __future__ import annotations

import re

# Worktrees inside their repository, or beside it in `NAME.worktrees`.
_BY_REPOSITORY = re.compile(r"(.+?)(?:/\.claude/worktrees|/?\.worktrees)/.")
# Host applications keep a folder of worktrees for each repository.
_BY_HOST = re.compile(r"/(?:conductor/workspaces|\.cursor/worktrees|\.claude-worktrees)/([^/]+)/.")
_HOME = re.compile(r"(?:\w:)?(?:/(?:home|Users)/[^/]+|/root)")


def project_of(cwd: str | None) -> str | None:
    """The folder's last part, or for a worktree that of its repository.

    The folder may be on another machine or long gone, so only its spelling is used.
    """
    if not cwd:
        return None
    folder = _repository(cwd) or trimmed(cwd)
    if hosted := _BY_HOST.search(_forward(cwd)):
        return hosted[1]
    return _last_part(folder)


def names_of(cwd: str) -> set[str | None]:
    """All that the `project` filter accepts for a folder, a worktree's own name included."""
    return {project_of(cwd), _last_part(trimmed(cwd)), trimmed(cwd), _repository(cwd)}


def trimmed(folder: str) -> str:
    return folder.rstrip("/\\") or folder


def _repository(cwd: str) -> str | None:
    found = _BY_REPOSITORY.match(_forward(cwd))
    return cwd[: found.end(1)] if found and not _HOME.fullmatch(found[1]) else None


def _last_part(folder: str) -> str:
    return _forward(folder).rpartition("/")[2] or folder


def _forward(folder: str) -> str:
    return folder.replace("\\", "/")
