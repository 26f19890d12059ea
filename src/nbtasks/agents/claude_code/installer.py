"""Put our hooks or our skill where Claude Code finds them, and take them out again.

Each function returns the lines that tell the user what it did, or in a dry run would do.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from nbtasks.agents.claude_code import wiring
from nbtasks.agents.claude_code.settings_file import (
    SettingsFile,
    project_folder,
    replace,
    settings_path,
    user_folder,
)
from nbtasks.core.errors import Conflict, NbtasksError

SKILL = Path(__file__).parent.parent / "SKILL.md"


def install_hooks(*, user: bool, all_tools: bool, dry_run: bool) -> list[str]:
    file = SettingsFile(settings_path(user=user))
    wanted = wiring.with_ours(file.values, all_tools=all_tools)
    lines = _change(file, wanted, dry_run) or [f"Already installed in {file.path}."]
    if wanted != file.values and not dry_run:
        lines.append("Sessions that start from now on are mirrored. Check with: nbtasks doctor")
    if not wiring.is_on(wanted["env"][wiring.TASK_TOOLS]):
        lines.append(f"You have turned {wiring.TASK_TOOLS} off, so newer models get no task tools.")
    return lines


def uninstall_hooks(*, user: bool, dry_run: bool) -> list[str]:
    file = SettingsFile(settings_path(user=user))
    lines = _change(file, wiring.without_ours(file.values), dry_run)
    if lines and not (user or dry_run):
        _remove_if_empty(file.path.parent)
    return lines or [f"Not installed in {file.path}."]


def _change(file: SettingsFile, wanted: wiring.Settings, dry_run: bool) -> list[str]:
    if wanted == file.values:
        return []
    if not dry_run:
        file.write(wanted)
    changes = wiring.differences(file.values, wanted) or ["~ which tools our hooks match"]
    return [f"{'Would change' if dry_run else 'Changed'} {file.path}:", *changes]


def install_skill(*, user: bool, folder: str | None, dry_run: bool) -> list[str]:
    path = _skill_path(user, folder)
    if _holds_our_skill(path):
        return [f"Already installed at {path}."]
    if not dry_run:
        try:
            replace(path, SKILL.read_bytes())
            path.chmod(0o644)
        except OSError as error:
            raise NbtasksError(f"Cannot write {path}: {error.strerror}.") from None
    return [f"{'Would write' if dry_run else 'Wrote'} {path}."]


def uninstall_skill(*, user: bool, folder: str | None, dry_run: bool) -> list[str]:
    path = _skill_path(user, folder)
    if not _holds_our_skill(path):
        return [f"Not installed at {path}."]
    if not dry_run:
        try:
            path.unlink()
        except OSError as error:
            raise NbtasksError(f"Cannot remove {path}: {error.strerror}.") from None
        _remove_if_empty(*path.parents[: 1 if user or folder else 3])
    return [f"{'Would remove' if dry_run else 'Removed'} {path}."]


def _skill_path(user: bool, folder: str | None) -> Path:
    skills = (user_folder() if user else project_folder()) / "skills"
    return (Path(folder).expanduser() if folder else skills) / "nbtasks" / SKILL.name


def _holds_our_skill(path: Path) -> bool:
    if path.is_file() and path.read_bytes().splitlines() != SKILL.read_bytes().splitlines():
        raise Conflict(f"{path} differs from this version's skill. Remove it, if you mean to.")
    return path.is_file()


def _remove_if_empty(*folders: Path) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
