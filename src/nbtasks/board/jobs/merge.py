"""Bring a worktree's changes into another checkout's files, all or none, and tidy up after.

It works on the files as they are on disk. Git's own merge would need the person's changes
committed, and its filters, such as nbstripout, would drop part of them.
"""

import filecmp
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nbtasks.board.jobs import snapshots
from nbtasks.board.jobs.snapshots import EXECUTABLE, FILE, LINK, SUBMODULE, Blob, Checkout
from nbtasks.core.errors import Conflict, NbtasksError
from nbtasks.core.files import atomic_write
from nbtasks.core.text import one_line

_NAMED = 5


class _Content(NamedTuple):
    """A file's bytes or a link's target, with git's mode."""

    mode: str
    data: bytes


def merge_files(into: Checkout, old: str, new: str) -> int:
    """Apply what changed between two snapshots. Returns how many files that is."""
    changes = list(into.changes(old, new))
    deleted = {into.top / change.path for change in changes if change.new is None}
    base = _checked_out(into, {change.path: change.old for change in changes})
    theirs = _checked_out(into, {change.path: change.new for change in changes})
    found, wanted, conflicts = {}, {}, []
    for name, before, after, _ in changes:
        path = into.top / name
        try:
            _check_way_is_free(into.top, path, deleted if after else None)
            found[path] = _on_disk(into.top, path)
            if any(blob and blob.mode == SUBMODULE for blob in (before, after)):
                raise Conflict("it is a submodule")
            wanted[path] = _combined(name, found[path], base.get(name), theirs.get(name))
        except Conflict as conflict:
            conflicts.append(f"{one_line(name, 80)} ({conflict})")
    if conflicts:
        raise Conflict(
            f"Nothing was merged, because of {_some(conflicts)}. Undo or move your own change "
            "and merge again, or commit it and send the run back to rebase."
        )
    _write_all(into.top, found, wanted)
    return len(changes)


def hashes_after(into: Checkout, old: str, new: str) -> dict[str, int]:
    """For `are_on_disk`: how each file that changed between two snapshots was left."""
    blobs = {change.path: change.new for change in into.changes(old, new)}
    contents = _checked_out(into, blobs)
    return {name: hash(contents.get(name, blob)) for name, blob in blobs.items()}


def are_on_disk(top: Path, hashes: Mapping[str, int]) -> bool:
    return all(hash(_on_disk(top, top / name)) == wanted for name, wanted in hashes.items())


def copy_files(source: Path, top: Path, names: Iterable[str]) -> None:
    """Make these paths under `top` what they are under `source`, which may be nothing."""
    wanted = {top / name: _on_disk(source, source / name) for name in names}
    deleted = {path for path, content in wanted.items() if content is None}
    for path in wanted.keys() - deleted:
        _check_way_is_free(top, path, deleted)
    _write_all(top, {path: _on_disk(top, path) for path in wanted}, wanted)


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _parents(top: Path, path: Path) -> list[Path]:
    """The folders between the two, the outermost first."""
    return [top / parent for parent in path.relative_to(top).parents[-2::-1]]


def _check_way_is_free(top: Path, path: Path, deleted: set[Path] | None) -> None:
    """Refuse to write through a link, or where a file or folder stays in the way."""
    if deleted is None:
        return
    for parent in _parents(top, path):
        if parent in deleted and not _is_folder(parent):
            return
        if os.path.lexists(parent) and not _is_folder(parent):
            raise Conflict(f"{one_line(parent.name, 80)} is not a folder here")
    if _is_folder(path) and any(not _is_folder(p) and p not in deleted for p in path.rglob("*")):
        raise Conflict("it is a folder here")


def _on_disk(top: Path, path: Path) -> _Content | None:
    if not all(map(_is_folder, _parents(top, path))):
        return None
    if path.is_symlink():
        return _Content(LINK, os.fsencode(os.readlink(path)))
    if not path.is_file():
        return None
    is_executable = os.name == "posix" and path.stat().st_mode & 0o100
    return _Content(EXECUTABLE if is_executable else FILE, path.read_bytes())


def _checked_out(checkout: Checkout, blobs: Mapping[str, Blob | None]) -> dict[str, _Content]:
    """The files and links among these as git would write them, with the checkout's line endings."""
    files = {name: b for name, b in blobs.items() if b and b.mode in (FILE, EXECUTABLE)}
    links = {name: b for name, b in blobs.items() if b and b.mode == LINK}
    return {name: _Content(LINK, checkout.read(blob)) for name, blob in links.items()} | {
        name: _Content(files[name].mode if os.name == "posix" else FILE, data)
        for name, data in checkout.read_filtered(files).items()
    }


def _combined(
    name: str, mine: _Content | None, base: _Content | None, theirs: _Content | None
) -> _Content | None:
    if mine in (base, theirs):
        return theirs
    if mine is None:
        raise Conflict("you deleted or moved it")
    if base is None or theirs is None:
        raise Conflict("you have a file of that name" if theirs else "deleted, but you changed it")
    if LINK in (mine.mode, base.mode, theirs.mode):
        raise Conflict("you both changed it")
    data: bytes | None = theirs.data if mine.data == base.data else mine.data
    if len({mine.data, base.data, theirs.data}) == 3:
        data = snapshots.merge_text(mine.data, base.data, theirs.data)
    if data is None or (name.endswith(".ipynb") and not _is_json(data)):
        raise Conflict("you both changed it")
    return _Content(theirs.mode if mine.mode == base.mode else mine.mode, data)


def _is_json(data: bytes) -> bool:
    with suppress(ValueError):
        return json.loads(data) is not None
    return False


def _write_all(
    top: Path, found: Mapping[Path, _Content | None], wanted: Mapping[Path, _Content | None]
) -> None:
    written: list[tuple[Path, _Content | None]] = []
    try:
        for path in sorted(wanted, key=lambda path: wanted[path] is not None):  # Deletions first.
            now = _on_disk(top, path)
            if now not in (found[path], None):
                raise Conflict(f"Nothing was merged: {path} has just been saved. Merge again.")
            if now != wanted[path]:
                written.append((path, now))
                _write(top, path, wanted[path])
    except BaseException:
        for path, before in reversed(written):
            if _on_disk(top, path) != before:
                _write(top, path, before)
        raise


def _write(top: Path, path: Path, content: _Content | None) -> None:
    if _is_folder(path):
        for folder, _, _ in os.walk(path, topdown=False):
            os.rmdir(folder)
    elif content is None or content.mode == LINK or path.is_symlink():
        path.unlink(missing_ok=True)
    if content is None:
        with suppress(OSError):  # As git does, but not the folder in which someone works.
            for parent in reversed(_parents(top, path)):
                if parent != Path.cwd():
                    parent.rmdir()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if content.mode == LINK:
        path.symlink_to(os.fsdecode(content.data))
        return
    with atomic_write(path) as file:
        file.write(content.data)
    mode = path.stat().st_mode
    if bool(mode & 0o100) != (content.mode == EXECUTABLE):
        path.chmod(mode | (mode & 0o444) >> 2 if content.mode == EXECUTABLE else mode & ~0o111)


def remove_worktree(worktree: Checkout, into: Checkout, old: str, new: str) -> str | None:
    """Remove it after its changes were merged, or say why it is kept. Its commits always stay."""
    top = worktree.top
    branch = snapshots.git_line(top, "symbolic-ref", "--short", "HEAD")
    if branch is None:
        return "it is on no branch, so its commits could be lost"
    merged = {change.path: change.new for change in into.changes(old, new)}
    contents = _checked_out(into, merged)
    flags = ("-z", "--porcelain", "--no-renames", "--ignored", "-uall", "--ignore-submodules=none")
    only_there = []
    for line in snapshots.split_names(snapshots.git(top, "status", *flags)):
        name, is_half_staged = line[3:], line[0] not in " ?!D" and line[1] != " "
        path = top / name
        is_safe = not os.path.lexists(path) or _is_cache(top, path)
        if not is_safe and name in merged:
            is_safe = _on_disk(top, path) == contents.get(name)
        if is_half_staged or not (is_safe or _is_copy(path, into.top / name)):
            only_there.append(one_line(name, 80))
    if only_there:
        return f"only it has {_some(only_there)}"
    if worktree.submodules():
        return "it has submodules, which may hold commits of their own"
    try:
        # Twice, since the client leaves it locked.
        snapshots.git(into.top, "worktree", "remove", "--force", "--force", str(top))
    except NbtasksError as error:
        return str(error)
    if branch == f"worktree-{top.name}":  # Git refuses if it has commits of its own.
        snapshots.git_line(into.top, "branch", "--delete", branch)
    return None


def _is_cache(top: Path, path: Path) -> bool:
    """By Python's name for one, or the tag that pytest, ruff and others leave in theirs."""
    folders = _parents(top, path)
    return any(f.name == "__pycache__" or (f / "CACHEDIR.TAG").exists() for f in folders)


def _is_copy(path: Path, other: Path) -> bool:
    are_apart = path.is_file() and other.is_file() and not path.samefile(other)
    return are_apart and filecmp.cmp(path, other, shallow=False)
