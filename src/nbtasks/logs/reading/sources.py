"""Turn what a user gives as `source` into files, and report those that could not be used."""

import glob
import itertools
import os
import stat
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from nbtasks.core.errors import InvalidInput, NbtasksWarning
from nbtasks.core.text import one_line
from nbtasks.logs.decoding.opening import DATABASE_SUFFIXES, is_named_like_a_log, journals_of
from nbtasks.logs.formats import all_formats
from nbtasks.logs.reading.decode import binary_formats, decode_events, decode_open_file
from nbtasks.logs.rows import Decoded, ProblemKind

# Size, times of change and inode: while these stay, so does the content.
Stamp = tuple[int, int, int, int]
_FLUSH_SECONDS = 2


class Sources(NamedTuple):
    """Paths and patterns, which can be looked at again, and what could be read only once."""

    paths: tuple[str, ...]
    consumed: tuple[Decoded, ...] = ()
    is_default: bool = False


def known_agents() -> list[str]:
    return sorted({format.agent for format in all_formats() if format.agent})


def _default_sources(agent: str) -> Sources:
    formats = (format for format in all_formats() if agent in ("all", format.agent))
    folders = tuple(dict.fromkeys(f for format in formats for f in format.default_folders()))
    if not folders:
        raise InvalidInput(
            f"No folder is known for the agent {agent!r:.60}. Give a file or folder as the source. "
            f"The agents are {', '.join(known_agents())}, and 'all'."
        )
    if not any(map(os.path.exists, folders)):
        if agent == "claude-code":
            homes = ", ".join(dict.fromkeys(map(os.path.dirname, folders)))
            raise InvalidInput(
                f"Claude Code has no logs in {homes}. Give a file or folder as the source, set "
                "CLAUDE_CONFIG_DIR, or choose another agent."
            )
        places = ", ".join(folders)
        raise InvalidInput(f"There are no logs in {places}. Give a file or folder as the source.")
    return Sources(folders, is_default=True)


def resolve(source: Any, agent: str | None = None) -> Sources:
    if source is None:
        return _default_sources(agent or "claude-code")
    if hasattr(source, "__nbtasks_logs__"):  # A board, which this layer cannot import.
        source = source.__nbtasks_logs__()
        if not source:
            raise InvalidInput(
                "This board has no logs on this machine. A supervised agent leaves one: see "
                "PlanTools."
            )
    is_one = isinstance(source, str | bytes | os.PathLike | Mapping) or hasattr(source, "read")
    if not is_one and not isinstance(source, Iterable):
        raise InvalidInput(
            f"This {type(source).__name__} is not a log source. Give a path, an open file, a list "
            "of those, or event dicts."
        )
    paths: list[str] = []
    consumed: list[Decoded] = []

    def events(items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if isinstance(item, str | bytes) and item.lstrip()[:2] in ('{"', b'{"'):
                yield item
            elif isinstance(item, str | bytes | os.PathLike):
                _add_path(item, paths, consumed)
            elif hasattr(item, "read"):
                name = getattr(item, "name", None)
                consumed.append(decode_open_file(name if type(name) is str else "<file>", item))
            elif isinstance(item, list | tuple):
                yield from events(item)
            else:
                yield item

    found = events([source] if is_one else source)
    for first in itertools.islice(found, 1):
        consumed.append(decode_events(itertools.chain([first], found)))
    return Sources(tuple(paths), tuple(consumed))


def find_files(sources: Sources) -> dict[str, Stamp]:
    """Every file that may be a log, in a steady order."""
    found: dict[str, Stamp] = {}
    named = [path for pattern in sources.paths for path in _matches(pattern)]
    rest = [other for path in named for f in all_formats() for other in f.rest_of_session(path)]
    for path in dict.fromkeys([*named, *filter(os.path.exists, rest)]):
        if os.path.isdir(path):
            _walk(path, found, set())
        elif stamp := _stamp(path):
            found[path] = stamp
    return found


def _add_path(given: Any, paths: list[str], consumed: list[Decoded]) -> None:
    spelled = os.fsdecode(given)
    if not spelled or "\0" in spelled:
        raise InvalidInput(f"{spelled!r:.80} is not a path. Give a log file or a folder.")
    path = os.path.abspath(os.path.expanduser(spelled))
    if not _matches(path):
        what = "No file matches" if glob.has_magic(spelled) else "There is no file or folder"
        raise InvalidInput(f"{what} {spelled!r:.300}. Check the path.")
    if os.path.exists(path) and not (os.path.isdir(path) or os.path.isfile(path)):
        try:
            with open(path, "rb") as pipe:
                consumed.append(decode_open_file(path, pipe))
        except OSError as error:
            raise InvalidInput(f"{spelled!r} cannot be read: {error.strerror}.") from error
    else:
        paths.append(path)


def _matches(pattern: str) -> list[str]:
    if os.path.exists(pattern):
        return [pattern]
    # The folders that exist are taken as they are spelled, brackets and all.
    base = os.path.dirname(pattern)
    while base != os.path.dirname(base) and not os.path.isdir(base):
        base = os.path.dirname(base)
    return sorted(glob.glob(glob.escape(base) + pattern[len(base) :], recursive=True))


def _walk(folder: str, found: dict[str, Stamp], above: set[tuple[int, int]]) -> None:
    try:
        status = os.stat(folder)
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except FileNotFoundError:
        return
    except OSError:
        found[folder] = (0, 0, 0, 0)  # Decoding it reports why it cannot be read.
        return
    if (status.st_dev, status.st_ino) in above:  # A link back up the tree.
        return
    above = above | {(status.st_dev, status.st_ino)}
    names = {entry.name for entry in entries}
    ignored = {name for format in all_formats() for name in format.ignored(folder, names)}
    hidden = {name for format in all_formats() for name in format.hidden_folders}
    for entry in entries:
        name = entry.name
        if name in ignored or name == "node_modules" or (name[0] == "." and name not in hidden):
            continue
        if entry.is_dir():
            _walk(entry.path, found, above)
        elif not name.endswith((".md", "-wal", "-shm")) and (stamp := _stamp(entry.path)):
            found[entry.path] = stamp


def _stamp(path: str) -> Stamp | None:
    if not (status := _file_status(path)):
        return None
    companions = [other for format in binary_formats() for other in format.companions(path)]
    changed, size = status.st_ctime_ns, 0
    # A database in use takes new rows into its write-ahead log, and stays as it is.
    for journal in journals_of(path) if path.endswith(DATABASE_SUFFIXES) else ():
        companions.append(journal)
        # A commit shows only once its bytes are flushed, so until then no stamp may match.
        last = _file_status(journal)
        if last and last.st_size and abs(time.time() - last.st_mtime) < _FLUSH_SECONDS:
            changed = time.time_ns()
    for other in map(_file_status, companions):
        if other and other.st_size:
            changed, size = max(changed, other.st_mtime_ns), size + other.st_size
    return status.st_size, status.st_mtime_ns, changed, (status.st_ino % (1 << 63)) ^ size


def _file_status(path: str) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None


class ProblemRow(NamedTuple):
    path: str
    line: int | None
    reason: str
    kind: ProblemKind


def problems_of(decoded: Decoded, sources: Sources) -> list[ProblemRow]:
    """A folder holds all sorts of files. Only one that could be taken for a log is reported."""
    if not decoded.problems:
        return []
    is_other_file = not decoded.is_log and decoded.problems[0].kind == "not_a_log"
    is_asked_for = decoded.path in sources.paths or decoded in sources.consumed
    looks_like_one = is_named_like_a_log(decoded.path) and not sources.is_default
    if is_other_file and not is_asked_for and not looks_like_one:
        return []
    return [ProblemRow(decoded.path, p.line, p.reason, p.kind) for p in decoded.problems]


def refuse_problems(problems: list[ProblemRow]) -> None:
    if problems:
        raise InvalidInput(
            f"{_describe_problem(problems[0])} A read that is not strict goes on past it."
        )


def check_found(sources: Sources, has_logs: bool, problems: list[ProblemRow]) -> None:
    """Raise or warn if a source has no log, since empty frames would look like a result."""
    if has_logs or not (sources.paths or sources.consumed):
        return
    if problems and problems[0].kind == "unreadable":
        raise InvalidInput(_describe_problem(problems[0]))
    if any(problem.kind != "cut_short" for problem in problems):
        names = ", ".join(known.name for known in all_formats())
        raise InvalidInput(
            f"{_describe_problem(problems[0])} No agent log was found in the source; "
            f"the formats are {names}."
        )
    if not problems:
        first, *more = [*sources.paths, *(decoded.path for decoded in sources.consumed)]
        where = one_line(first) + (f" and {len(more)} more" if more else "")
        warnings.warn(f"No agent log was found in {where}.", NbtasksWarning, stacklevel=3)


def _describe_problem(problem: ProblemRow) -> str:
    path, line, reason, _ = problem
    return one_line(f"{path}{f' line {line}' if line else ''}: {reason}")


def summarise_problems(problems: list[ProblemRow], where: str) -> str:
    first = _describe_problem(problems[0])
    if len(problems) == 1:
        return f"One line or file was not used. {first}"
    return f"{len(problems)} lines or files were not used; {where} them. {first}"
