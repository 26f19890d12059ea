"""Record a folder's files as git trees, and show how two such snapshots differ.

Git writes them to a store of our own, and only reads the project's repository and index.
"""

import difflib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from nbtasks.core.errors import NbtasksError
from nbtasks.core.secrets import excerpt
from nbtasks.core.text import counted, one_line

# Data that git does not track is copied only up to these sizes.
_LARGE_FILE, _MOST_BYTES, _MOST_FILES = 5_000_000, 500_000_000, 50_000
_OURS_ANYWHERE = (".nbtasks/**", ".claude/worktrees/**", ".ipynb_checkpoints/**")
_OURS_IN_MEMORY = (
    *("tasks.md", "nbtasks.md", "tasks.original*.md", ".*.md.tmp"),
    "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9].md",
)
_SETTINGS = (
    *("quotePath=false", "splitIndex=false", "fsmonitor=", "safecrlf=false"),
    "bigFileThreshold=20m",  # A larger file is not compared by line.
)
_UNTRACKED = ("ls-files", "-z", "--others", "--exclude-standard")
# Ends the name of a file that only snapshots have: it lists the files of a repository inside ours.
_LISTING = " (files of another repository)"
FILE, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"


class Blob(NamedTuple):
    """A file in a snapshot: git's mode for it, and the name of its content."""

    mode: str
    name: str


class ChangedPath(NamedTuple):
    """None stands for no file."""

    path: str
    old: Blob | None
    new: Blob | None
    old_path: str


class FileDiff(NamedTuple):
    path: str
    added: int
    removed: int
    text: str


def git(folder: str | Path, *words: str, given: bytes = b"", **variables: str) -> bytes:
    # A caller inside a git hook has variables that name another repository.
    inherited = {n: v for n, v in os.environ.items() if not re.match("GIT_(?!CONFIG|EXEC)", n)}
    command = ["git", *(word for one in _SETTINGS for word in ("-c", f"core.{one}")), *words]
    try:
        done = subprocess.run(
            command, cwd=folder, input=given, capture_output=True, env=inherited | variables
        )
    except OSError as error:
        raise NbtasksError(f"Cannot run git in {folder}: {error.strerror}.") from None
    if done.returncode:
        said = one_line(done.stderr.decode(errors="replace"), 300)
        raise NbtasksError(f"git {words[0]} failed in {folder}: {said}")
    return done.stdout


def git_line(folder: str | Path, *words: str) -> str | None:
    """What git prints, or None if it fails."""
    with suppress(NbtasksError):
        return os.fsdecode(git(folder, *words)).removesuffix("\n")
    return None


def split_names(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _changed_paths(raw: bytes) -> Iterator[ChangedPath]:
    fields = iter(split_names(raw))
    for line in fields:
        *parts, status = line.removeprefix(":").split()
        before, after = (Blob(*parts[n::2]) if int(parts[n]) else None for n in (0, 1))
        path = next(fields)
        yield ChangedPath(next(fields) if status[0] == "R" else path, before, after, path)


def _size_and_time(status: os.stat_result) -> str:
    return f"{status.st_size:,} bytes, saved at {status.st_mtime}"


class Checkout:
    """The git checkout that holds a folder, or the folder alone. Paths start at its `top`."""

    def __init__(self, folder: str, store: str) -> None:
        os.makedirs(os.path.join(store, "objects"), exist_ok=True)
        top = git_line(folder, "rev-parse", "--show-toplevel")
        self.top, self.prefix, self._index, self._store = Path(folder), "", None, store
        self._variables = {"GIT_DIR": store, "GIT_WORK_TREE": folder}
        if top and (self.top == Path(top) or git_line(folder, "check-ignore", ".") is None):
            self.top, self.prefix = Path(top), git_line(folder, "rev-parse", "--show-prefix") or ""
            self._index = self._git_path("index")
            self._variables = {
                "GIT_OBJECT_DIRECTORY": os.path.join(store, "objects"),
                "GIT_ALTERNATE_OBJECT_DIRECTORIES": json.dumps(
                    str(self._git_path("objects")), ensure_ascii=False
                ),
            }
        if not os.path.exists(os.path.join(store, "HEAD")):
            git(store, "init", "--bare", "--template=")

    def _git_path(self, name: str) -> Path:
        return self.top / (git_line(self.top, "rev-parse", "--git-path", name) or "")

    def git(self, *words: str, given: bytes = b"") -> bytes:
        return git(self.top, *words, given=given, **self._variables)

    @contextmanager
    def _own_index(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="nbtasks-") as scratch:
            self._variables["GIT_INDEX_FILE"] = index = os.path.join(scratch, "index")
            try:
                yield Path(index)
            finally:
                del self._variables["GIT_INDEX_FILE"]

    def snapshot(self, *, whole: bool) -> str:
        """All that git does not ignore. Unless `whole`, large untracked files are only named."""
        with self._own_index() as index:
            if self._index and self._index.exists():
                shutil.copy2(self._index, index)  # So that only changed files are read.
            self.git("add", "--update")
            small, large = self._untracked(whole)
            names = os.fsencode("".join(f"{name}\0" for name in small))
            self.git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=names)
            return self._write_tree(large | self._listings())

    def submodules(self) -> list[str]:
        """Those that are checked out."""
        tracked = split_names(self.git("ls-files", "-sz"))
        names = (line.partition("\t")[2] for line in tracked if line.startswith(SUBMODULE))
        return [name for name in names if (self.top / name / ".git").exists()]

    def _listings(self) -> dict[str, Blob]:
        """Git does not look into other repositories, so a diff would not show an edit there."""
        inner = [name for name in split_names(self.git(*_UNTRACKED)) if name.endswith("/")]
        listings = {}
        for name in (*self.submodules(), *(name[:-1] for name in inner)):
            text = "".join(self._described(self.top / name, f"{name}/"))
            listings[name + _LISTING] = self.save(FILE, os.fsencode(text))
        return listings

    def _described(self, folder: Path, prefix: str) -> Iterator[str]:
        # Not through its own .git, whose settings can name programs to run.
        variables = {"GIT_DIR": self._store, "GIT_WORK_TREE": str(folder)}
        for name in split_names(git(folder, *_UNTRACKED, given=b"", **variables)):
            with suppress(FileNotFoundError):
                if name.endswith("/"):
                    yield from self._described(folder / name, prefix + name)
                else:
                    yield f"{prefix}{name}: {_size_and_time((folder / name).lstat())}\n"

    def _untracked(self, whole: bool) -> tuple[list[str], dict[str, Blob]]:
        small, large, size = [], {}, 0
        for name in split_names(self.git(*_UNTRACKED)):
            with suppress(FileNotFoundError):
                found = (self.top / name).lstat()
                if found.st_size > _LARGE_FILE and not whole:
                    about = f"A large file of {_size_and_time(found)}\n"
                    large[name] = self.save(FILE, about.encode())
                elif not name.endswith("/"):  # That is another repository.
                    small.append(name)
                    size += found.st_size
            if not whole and (size > _MOST_BYTES or len(small) > _MOST_FILES):
                raise NbtasksError(
                    f"{self.top} has over {_MOST_FILES:,} files or {_MOST_BYTES // 10**6} MB that "
                    "git does not track. List your data in .gitignore, or use --worktree."
                )
        return small, large

    def _update_index(self, changes: Mapping[str, Blob | None]) -> None:
        gone = Blob("0", self.save(FILE, b"").name)
        lines = "".join(f"{' '.join(blob or gone)}\t{path}\0" for path, blob in changes.items())
        self.git("update-index", "-z", "--index-info", given=os.fsencode(lines))

    def _write_tree(self, changes: Mapping[str, Blob | None]) -> str:
        self._update_index(changes)
        return self.git("write-tree").decode().strip()

    def save(self, mode: str, content: bytes) -> Blob:
        return Blob(mode, self.git("hash-object", "-w", "--stdin", given=content).decode().strip())

    def read(self, blob: Blob | None) -> bytes:
        return self.git("cat-file", "blob", blob.name) if blob else b""

    def read_filtered(self, files: Mapping[str, Blob]) -> dict[str, bytes]:
        """The bytes that a checkout would give these files. One git command writes them all."""
        with self._own_index() as index:
            folder = index.with_name("files")
            self._update_index(files)
            self.git("checkout-index", "--all", f"--prefix={folder.as_posix()}/")
            return {name: (folder / name).read_bytes() for name in files}

    def first_commit(self) -> str:
        """The commit at which this worktree was made, whatever was committed in it since."""
        with suppress(OSError, IndexError):
            return self._git_path("logs/HEAD").read_bytes().split()[1].decode()
        return self.git("merge-base", "HEAD", "main-worktree/HEAD").decode().strip()

    def _compare(self, old: str, new: str, *flags: str) -> bytes:
        memory = re.sub(r"[][*?\\]", r"\\\g<0>", self.prefix) + "memory/"
        ours = [*(f"**/{n}" for n in _OURS_ANYWHERE), *(memory + n for n in _OURS_IN_MEMORY)]
        excluded = (f":(exclude,glob){pattern}" for pattern in ours)
        return self.git("diff-tree", "-r", *flags, old, new, "--", *excluded)

    def changes(self, old: str, new: str) -> Iterator[ChangedPath]:
        """Between two snapshots, without our own files."""
        return (c for c in self._with_listings(old, new) if not c.path.endswith(_LISTING))

    def _with_listings(self, old: str, new: str, *flags: str) -> Iterator[ChangedPath]:
        return _changed_paths(self._compare(old, new, "-z", *flags))

    def committed(self, until: str, *since: str) -> set[tuple[str, Blob | None]]:
        """The files as each commit left them, also on the branches that were merged."""
        commits = self.git("rev-list", until, "--not", *since, "--")
        raw = self.git("diff-tree", "--stdin", "-r", "-z", "--no-commit-id", given=commits)
        return {(change.path, change.new) for change in _changed_paths(raw)}

    def updated(self, snapshot: str, changes: Mapping[str, Blob | None]) -> str:
        with self._own_index():
            self.git("read-tree", snapshot)
            return self._write_tree(changes)

    def without_changes(self, snapshot: str, old: str, new: str) -> str:
        """The snapshot with what changed from `old` to `new` undone, and later edits kept."""
        later = {change.path: change.new for change in self._with_listings(new, snapshot)}
        undone = {}
        for path, before, after, _ in self._with_listings(old, new):
            undone[path], edited = before, later.get(path)
            if before and after and edited and SUBMODULE not in (before.mode, after.mode):
                text = merge_text(*map(self.read, (edited, after, before)))
                undone[path] = before if text is None else self.save(before.mode, text)
        return self.updated(snapshot, undone)

    def diff(self, old: str, new: str, limit: int) -> list[FileDiff]:
        """Every changed file, with about `limit` characters in all. The longest are cut first."""
        patch = self._compare(old, new, "-M", "--patch").decode(errors="replace")
        parts = iter(re.split(r"(?<=\n)(?=diff --git )", patch))
        files = []
        for change in self._with_listings(old, new, "-M"):
            text = next(parts)
            if change.old and change.new and change.old.mode[:2] != change.new.mode[:2]:
                text += next(parts)  # Git shows a file that became a link as two changes.
            elif change.path.endswith(".ipynb") and (end := re.search("\n(@@|Binary) ", text)):
                cells = _cell_diff(self.read(change.old), self.read(change.new))
                text = text[: end.start() + 1] + cells if cells else text
            body = text.partition("\n@@ ")[2]
            path = os.fsencode(change.path).decode(errors="replace")
            files.append(FileDiff(path, body.count("\n+"), body.count("\n-"), text))
        for done, at in enumerate(sorted(range(len(files)), key=lambda at: len(files[at].text))):
            files[at] = _cut(files[at], limit // (len(files) - done))
            limit -= len(files[at].text)
        return files


def _cut(file: FileDiff, room: int) -> FileDiff:
    if len(file.text) <= room:
        return file
    first, _, rest = file.text.partition("\n")
    kept = excerpt(rest, max(0, room - len(first)))
    kept = kept[: kept.rfind("\n") + 1]
    left_out = counted(rest.count("\n") - kept.count("\n"), "more line")
    return file._replace(text=f"{first}\n{kept}… This diff is cut here: {left_out}.\n")


def merge_text(mine: bytes, base: bytes, theirs: bytes) -> bytes | None:
    """`mine` with what changed from `base` to `theirs`. None for a conflict, or if not text."""
    with tempfile.TemporaryDirectory(prefix="nbtasks-") as scratch, suppress(NbtasksError):
        for name, content in zip("abc", (mine, base, theirs), strict=True):
            Path(scratch, name).write_bytes(content)
        return git(scratch, "merge-file", "--stdout", *"abc")
    return None


def _cell_diff(old: bytes, new: bytes) -> str | None:
    """Hunks that each name their cell, and count its lines. None unless both are notebooks."""
    try:
        before, after = _cells(old), _cells(new)
    except Exception:  # nbformat raises many kinds for a broken file.
        return None
    lines = []
    for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        for step in range(0 if tag == "equal" else max(i_end - i, j_end - j)):
            was = before[i + step] if i + step < i_end else ("", "")
            now = after[j + step] if j + step < j_end else ("", "")
            kind = " to ".join(dict.fromkeys(filter(None, (was[0], now[0]))))
            name = f"cell {j + step + 1}" if now[0] else f"deleted cell {i + step + 1}"
            name = f"{'' if was[0] else 'new '}{name} ({kind})"
            hunks = [*difflib.unified_diff(was[1].splitlines(), now[1].splitlines(), lineterm="")]
            shown = hunks[2:] or ["@@ -0,0 +0,0 @@"]
            lines += [f"{line} {name}" if line.startswith("@@") else line for line in shown]
    return "\n".join(lines or ["Only its outputs or metadata changed."]) + "\n"


def _cells(content: bytes) -> list[tuple[str, str]]:
    """Each cell's kind and source."""
    nbformat = import_module("nbformat")  # Slow to import. Its `reads` would also validate.
    text = content.decode("utf-8-sig")
    cells = nbformat.convert(nbformat.reader.reads(text), 4).cells if text else []
    return [(cell.cell_type, cell.source) for cell in cells]
