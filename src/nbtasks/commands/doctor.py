"""`nbtasks doctor`: check the extras, the board, Claude Code's settings and its hooks."""

import argparse
import os
import platform
import shlex
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.requirements import Requirement

from nbtasks.board import notify
from nbtasks.board.board import Board
from nbtasks.board.feed import Feed
from nbtasks.board.location import Location, find_project, locate
from nbtasks.board.store import supervision
from nbtasks.board.system import native
from nbtasks.claude_code import hook_log, install
from nbtasks.claude_code.install import SettingsFile, local_settings_in_use, settings_path
from nbtasks.commands.arguments import BOARD, JSON
from nbtasks.commands.terminal import json_text
from nbtasks.core import __version__
from nbtasks.core.errors import EXTRAS, NbtasksError, install_command, missing_extra
from nbtasks.core.task import UNFINISHED
from nbtasks.core.text import counted, one_line
from nbtasks.frames.text_table import columns

_ERRORS_SHOWN = 5
_INSTALL = "nbtasks install claude-code"


class Package(NamedTuple):
    name: str
    version: str | None  # None if it is not installed.
    is_too_old: bool

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


def packages_of(extra: str) -> list[Package]:
    """Read from their metadata, so nothing of them is imported."""
    found = []
    for wanted in map(Requirement, EXTRAS[extra]):
        try:
            version = metadata.version(wanted.name)
        except metadata.PackageNotFoundError:
            version = None
        is_too_old = bool(version and not wanted.specifier.contains(version, prereleases=True))
        found.append(Package(wanted.name, version, is_too_old))
    return found


class Diagnosis(NamedTuple):
    """`fail` is something broken, `warn` worth a look, and `off` a feature that is not set up."""

    state: Literal["ok", "off", "warn", "fail"]
    subject: str
    detail: str


def configure_doctor(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_doctor)
    parser.add_argument("--clear", action="store_true", help="Forget the hook's past errors")
    BOARD.add_to(parser)
    JSON.add_to(parser)
    parser.epilog = "The exit code is 1 if any line says fail."


def _run_doctor(args: argparse.Namespace) -> int:
    here = f"{__version__} on Python {platform.python_version()} ({sys.executable})"
    checks = [Diagnosis("ok", "nbtasks", here), *_check_extras(), *_check_notices()]
    location = Location(find_project())
    try:
        found = locate(args.board)
        location = found if found.folder else location
        board = Board(args.board)
        checks.extend(_check_board(board, found))
    except NbtasksError as error:
        checks.append(Diagnosis("fail", "board", str(error)))
    for path in hook_log.error_logs(location) if args.clear else ():
        os.remove(path)
    checks += [*_check_settings(), *_check_hook_runs(location)]
    if args.json:
        print(json_text([check._asdict() for check in checks]))
    else:
        rows = [(state, subject, one_line(detail)) for state, subject, detail in checks]
        print("\n".join(columns(rows)))
    return int(any(check.state == "fail" for check in checks))


def _check_extras() -> Iterator[Diagnosis]:
    for extra in EXTRAS:
        packages, remedy = packages_of(extra), f"Run: {install_command(extra)}"
        if missing := [package.name for package in packages if not package.version]:
            yield Diagnosis("off", "extras", f"{extra} lacks {' and '.join(missing)}. {remedy}")
        elif old := [str(package) for package in packages if package.is_too_old]:
            yield Diagnosis("warn", "extras", f"{extra} is too old: {', '.join(old)}. {remedy}")
        else:
            yield Diagnosis("ok", "extras", f"{extra}: {', '.join(map(str, packages))}")


def _check_notices() -> Iterator[Diagnosis]:
    if not notify.urls():
        yield Diagnosis("off", "notices", "Set NBTASKS_NOTIFY to be told when an agent needs you.")
    elif not all(package.version for package in packages_of("notify")):
        yield Diagnosis("fail", "notices", str(missing_extra("NBTASKS_NOTIFY", "notify")))
    elif failure := notify.last_failure():
        way_out = "Check NBTASKS_NOTIFY with: apprise -vv -b test URL"
        yield Diagnosis("fail", "notices", f"The latest was not sent, at {failure} {way_out}")
    elif unknown := ", ".join(notify.unknown_urls()):
        yield Diagnosis("fail", "notices", f"Apprise cannot use URL {unknown} of NBTASKS_NOTIFY.")
    else:
        yield Diagnosis("ok", "notices", f"NBTASKS_NOTIFY has {counted(len(notify.urls()), 'URL')}")


def _check_board(board: Board, location: Location) -> Iterator[Diagnosis]:
    feed = Feed(board, quiet=False)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        plans, notice = feed.plans(), feed.notice()
    unfinished = sum(plan.counts[status] for plan in plans for status in UNFINISHED)
    amount = f"{counted(unfinished, 'unfinished task')} in {counted(len(plans), 'plan')}"
    yield Diagnosis("ok", "board", f"{location.label}: {amount if plans else 'no tasks yet'}")
    for message in notice.split("\n") if notice else [str(warning.message) for warning in heard]:
        yield Diagnosis("warn", "task file", message)
    if location.folder is None:
        return
    for folder in (location.folder, location.state(), os.path.join(location.folder, "memory")):
        if os.path.exists(folder) and not os.access(folder, os.W_OK):
            yield Diagnosis("fail", "board", f"{folder} is read-only. Make it writable.")
    if not location.url and native.is_on_network(location.folder):
        detail = "It is on a network file system. Use it from one machine, or use PostgreSQL."
        yield Diagnosis("warn", "board", detail)


def _check_settings() -> Iterator[Diagnosis]:
    users, shared = settings_path(user=True), settings_path(user=False).with_name("settings.json")
    files = []
    for path in dict.fromkeys([users, shared, local_settings_in_use()]):  # The last wins.
        try:
            files.append(SettingsFile(path))
        except NbtasksError as error:
            yield Diagnosis("fail", "settings", str(error))
    connected = [file for file in files if any(install.our_commands(file.values))]
    if not connected:
        yield Diagnosis("off", "hooks", f"Claude Code is not connected. Run: {_INSTALL}")
        return
    for file in connected:
        flags = ["--user"] * (file.path == users) + sorted(install.flags_of(file.values))
        yield _check_hooks(file, " ".join(["Run:", _INSTALL, *flags]))
    yield from _check_client(connected)
    commands = (line for file in connected for _, line in install.our_commands(file.values))
    if len(set(map(install.without_shell_code, commands))) > 1:
        yield Diagnosis("warn", "hooks", "Two different commands run for each call. Uninstall one.")
    switches = [file for file in files if "disableAllHooks" in file.values]
    if switches and switches[-1].values["disableAllHooks"]:
        yield Diagnosis(
            "fail", "hooks", f"disableAllHooks is set in {switches[-1].path}. Remove it."
        )
    value = os.environ.get(install.TASK_TOOLS)
    for file in files:
        value = file.values.get("env", {}).get(install.TASK_TOOLS, value)
    if install.is_on(value):
        yield Diagnosis("ok", "task tools", "On for newer models too")
    else:
        yield Diagnosis(
            "warn", "task tools", f"Newer models get none. Set {install.TASK_TOOLS} to 1."
        )


def _check_hooks(file: SettingsFile, remedy: str) -> Diagnosis:
    """The command is never run: a project's settings may be a stranger's."""
    lines = (line for _, line in install.our_commands(file.values))
    try:
        programs = {shlex.split(install.without_shell_code(line))[0] for line in lines}
    except ValueError:
        return Diagnosis("fail", "hooks", f"A command in {file.path} has an open quote. {remedy}")
    for program in programs:
        if not shutil.which(program):
            return Diagnosis(
                "fail", "hooks", f"{file.path} runs {program}, which is gone. {remedy}"
            )
    if not install.is_current(file.values):
        detail = f"{file.path} is out of date: it cannot stop every tool, or show waiting."
        return Diagnosis("warn", "hooks", f"{detail} {remedy}")
    for program in programs:
        if Path(shutil.which(program) or "").parent != Path(sys.executable).parent:
            return Diagnosis("warn", "hooks", f"{file.path} runs another environment's {program}.")
    return Diagnosis("ok", "hooks", f"Installed in {file.path}")


def _check_client(connected: list[SettingsFile]) -> Iterator[Diagnosis]:
    """Why hooks that are installed may still not fire."""
    if (version := install.last_client_version()) and version < install.OLDEST_CLIENT:
        used, needed = (".".join(map(str, v)) for v in (version, install.OLDEST_CLIENT))
        detail = f"Claude Code {used} is too old: the hooks need {needed} or later. Upgrade it."
        yield Diagnosis("fail", "hooks", detail)
    folder = os.getcwd()
    installed = min(file.path.stat().st_mtime for file in connected)
    for path in install.latest_transcripts(folder)[:1]:
        if path.stat().st_mtime > installed and _is_unknown_session(path.stem):
            detail = (
                f"No hook has fired in the latest session here ({path.stem[:8]}). It began before "
                "they were installed, or with --bare or --setting-sources, or in a folder that is "
                "not trusted, or managed settings allow no hooks; older clients also read settings "
                "only from the folder that they start in. Start a new session, and look at /hooks."
            )
            yield Diagnosis("warn", "hooks", detail)


def _is_unknown_session(session_id: str) -> bool:
    """False also where there is no board, since hooks for all projects then record nothing."""
    with suppress(NbtasksError):  # The board's own check reports it.
        feed = Feed(Board())
        if feed.plans() or settings_path(user=False).exists():
            return feed.read(lambda store: supervision.get_session(store, session_id)) is None
    return False


def _check_hook_runs(location: Location) -> Iterator[Diagnosis]:
    folder = Path(location.state(hook_log.FOLDER))
    if times := [log.stat().st_mtime for log in folder.glob("*.jsonl")]:
        latest = _local(datetime.fromtimestamp(max(times), UTC))
        yield Diagnosis("ok", "hook log", f"{len(times)} in {folder}, last written {latest}")
    if behind := hook_log.sessions_behind(location):
        detail = f"Not yet on the board: calls of {', '.join(behind)}. The next hook catches up."
        yield Diagnosis("warn", "hook log", detail)
    for path in hook_log.error_logs(location):
        found = list(hook_log.read_errors(path))
        yield Diagnosis("warn", "hook errors", f"{len(found)} in {path}. Forget them with --clear.")
        for when, cause in found[-_ERRORS_SHOWN:]:
            yield Diagnosis("warn", "hook error", f"{_local(when)}  {cause}")


def _local(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M")
