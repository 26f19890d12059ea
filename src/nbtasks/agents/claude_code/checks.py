"""Whether Claude Code is set up to reach the board, and whether its hooks have worked."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from nbtasks.agents.claude_code import faults, hook_log, wiring
from nbtasks.agents.claude_code.settings_file import SettingsFile, project_folder, settings_path
from nbtasks.board.location import Location
from nbtasks.core.errors import NbtasksError

_FAULTS_SHOWN = 5
_INSTALL = "nbtasks install claude-code"


class Check(NamedTuple):
    """`fail` is something broken, `warn` worth a look, and `off` a feature that is not set up."""

    state: Literal["ok", "off", "warn", "fail"]
    subject: str
    detail: str


def check_settings() -> Iterator[Check]:
    users = settings_path(user=True)
    files = []
    # In rising order of precedence.
    for path in dict.fromkeys(
        [users, project_folder() / "settings.json", settings_path(user=False)]
    ):
        try:
            files.append(SettingsFile(path))
        except NbtasksError as error:
            yield Check("fail", "settings", str(error))
    wired = [file for file in files if any(wiring.our_commands(file.values))]
    if not wired:
        yield Check("off", "hooks", f"Claude Code is not connected. Run: {_INSTALL}")
        return
    for file in wired:
        yield _check_hooks(file, f"Run: {_INSTALL}{' --user' * (file.path == users)}")
    if len({command for file in wired for _, command in wiring.our_commands(file.values)}) > 1:
        yield Check("warn", "hooks", "Two different commands run for each call. Uninstall one.")
    switches = [file for file in files if "disableAllHooks" in file.values]
    if switches and switches[-1].values["disableAllHooks"]:
        yield Check("fail", "hooks", f"disableAllHooks is set in {switches[-1].path}. Remove it.")
    value = os.environ.get(wiring.TASK_TOOLS)
    for file in files:
        value = file.values.get("env", {}).get(wiring.TASK_TOOLS, value)
    if wiring.is_on(value):
        yield Check("ok", "task tools", "On for newer models too")
    else:
        yield Check("warn", "task tools", f"Newer models get none. Set {wiring.TASK_TOOLS} to 1.")


def _check_hooks(file: SettingsFile, remedy: str) -> Check:
    """The command is never run: a project's settings may be a stranger's."""
    commands = dict(wiring.our_commands(file.values))
    try:
        programs = {shlex.split(command)[0] for command in commands.values()}
    except ValueError:
        return Check("fail", "hooks", f"A command in {file.path} has an open quote. {remedy}")
    for program in programs:
        if not shutil.which(program):
            return Check("fail", "hooks", f"{file.path} runs {program}, which is gone. {remedy}")
    if missing := [event for event in wiring.EVENTS if event not in commands]:
        return Check("warn", "hooks", f"{file.path} lacks {', '.join(missing)}. {remedy}")
    for program in programs:
        if Path(shutil.which(program) or "").parent != Path(sys.executable).parent:
            return Check("warn", "hooks", f"{file.path} runs another environment's {program}.")
    return Check("ok", "hooks", f"Installed in {file.path}")


def check_hook_runs(location: Location) -> Iterator[Check]:
    folder = Path(location.state(hook_log.FOLDER))
    if times := [log.stat().st_mtime for log in folder.glob("*.jsonl")]:
        latest = _local(datetime.fromtimestamp(max(times), UTC))
        yield Check("ok", "hook log", f"{len(times)} in {folder}, last written {latest}")
    if behind := hook_log.sessions_behind(location):
        detail = f"Not yet on the board: calls of {', '.join(behind)}. The next hook catches up."
        yield Check("warn", "hook log", detail)
    for path in faults.files(location):
        found = list(faults.read(path))
        yield Check("warn", "hook errors", f"{len(found)} in {path}. Forget them with --clear.")
        for when, cause in found[-_FAULTS_SHOWN:]:
            yield Check("warn", "hook error", f"{_local(when)}  {cause}")


def _local(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M")
