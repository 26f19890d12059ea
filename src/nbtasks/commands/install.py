"""`nbtasks install` and `uninstall`: put our hooks or our skill where Claude Code finds them."""

import argparse
import hashlib
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from nbtasks.claude_code import install
from nbtasks.claude_code.install import TASK_TOOLS, SettingsFile, claude_folder, settings_path
from nbtasks.commands.arguments import Misuse
from nbtasks.core.errors import Conflict, NbtasksError
from nbtasks.core.files import atomic_write
from nbtasks.core.text import inert

SKILL = Path(__file__).parents[1] / "agents" / "SKILL.md"
# The digests of the skills that earlier releases installed, which are ours to replace.
_EARLIER_SKILLS = ("d2c768fb1cb6c54f",)


def configure_uninstall(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_install)
    add = parser.add_argument
    add(
        "target",
        choices=("claude-code", "skill"),
        help="The hooks and the task tools setting, or the skill that teaches an agent this CLI",
    )
    add("--user", action="store_true", help="For all your projects, not only this one")
    add("--folder", metavar="PATH", help="With skill: another agent's folder of skills")
    add("--dry-run", action="store_true", help="Show the changes without making them")


def configure_install(parser: argparse.ArgumentParser) -> None:
    configure_uninstall(parser)
    add = parser.add_argument
    add("--all-tools", action="store_true", help="With claude-code: log every tool call and prompt")
    help_text = "With claude-code: when Claude would stop, offer it the next ready task"
    add("--keep-going", action="store_true", help=help_text)


def _run_install(args: argparse.Namespace) -> int:
    is_install = args.verb == "install"
    if args.target == "skill":
        if is_install and (args.all_tools or args.keep_going):
            flag = "--all-tools" if args.all_tools else "--keep-going"
            raise Misuse(f"{flag} goes with claude-code, not with skill.")
        skills = Path(args.folder or claude_folder(user=args.user) / "skills").expanduser()
        path = skills / "nbtasks" / SKILL.name
        lines = [_install_skill(path, args) if is_install else _uninstall_skill(path, args)]
    elif args.folder:
        raise Misuse("--folder goes with skill. Hooks go in this project, or with --user in all.")
    else:
        file = SettingsFile(settings_path(user=args.user))
        lines = _install_hooks(file, args) if is_install else _uninstall_hooks(file, args)
    print(inert("\n".join(lines)))
    return 0


def _install_hooks(file: SettingsFile, args: argparse.Namespace) -> list[str]:
    wanted = install.with_ours(
        file.values,
        all_tools=args.all_tools,
        keep_going=args.keep_going,
        version=install.last_client_version(),
    )
    lines = _change(file, wanted, args.dry_run) or [f"Already installed in {file.path}."]
    if wanted != file.values and not args.dry_run:
        lines.append("Sessions that start from now on are mirrored. Check with: nbtasks doctor")
    if not (args.user or args.dry_run) and (rules := _keep_out_of_git(file.path)):
        lines.append(f"It names this machine's Python, so git now ignores it, through {rules}.")
    if not install.is_on(wanted["env"][TASK_TOOLS]):
        lines.append(f"You have turned {TASK_TOOLS} off, so newer models get no task tools.")
    return lines


def _keep_out_of_git(path: Path) -> Path | None:
    """Add the file to this clone's own ignore rules, if it needs that. Returns where they are."""

    def git(*words: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["git", *words], cwd=path.parent, capture_output=True)

    with suppress(OSError):  # Without git, nothing offers the file for commit.
        if git("check-ignore", "--quiet", "--no-index", path.name).returncode == 1:
            found = git("rev-parse", "--git-path", "info/exclude").stdout
            rules = (path.parent / os.fsdecode(found).rstrip("\r\n")).resolve()
            rules.parent.mkdir(exist_ok=True)
            with open(rules, "a", encoding="utf-8") as file:
                file.write(f"\n**/.claude/{path.name}\n")
            return rules
    return None


def _uninstall_hooks(file: SettingsFile, args: argparse.Namespace) -> list[str]:
    lines = _change(file, install.without_ours(file.values), args.dry_run)
    if lines and not (args.user or args.dry_run):
        _remove_if_empty(file.path.parent)
    return lines or [f"Not installed in {file.path}."]


def _change(file: SettingsFile, wanted: install.Settings, dry_run: bool) -> list[str]:
    if wanted == file.values:
        return []
    if not dry_run:
        file.write(wanted)
    changes = install.differences(file.values, wanted)
    return [f"{'Would change' if dry_run else 'Changed'} {file.path}:", *changes]


def _install_skill(path: Path, args: argparse.Namespace) -> str:
    if _holds_our_skill(path) and _digest(path) == _digest(SKILL):
        return f"Already installed at {path}."
    if args.dry_run:
        return f"Would write {path}."
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(SKILL.read_bytes())
    except OSError as error:
        raise NbtasksError(f"Cannot write {path}: {error.strerror}.") from None
    return f"Wrote {path}."


def _uninstall_skill(path: Path, args: argparse.Namespace) -> str:
    if not _holds_our_skill(path):
        return f"Not installed at {path}."
    if args.dry_run:
        return f"Would remove {path}."
    try:
        path.unlink()
    except OSError as error:
        raise NbtasksError(f"Cannot remove {path}: {error.strerror}.") from None
    _remove_if_empty(*path.parents[: 1 if args.user or args.folder else 3])
    return f"Removed {path}."


def _holds_our_skill(path: Path) -> bool:
    if path.is_file() and _digest(path) not in (_digest(SKILL), *_EARLIER_SKILLS):
        raise Conflict(f"{path} differs from this version's skill. Remove it, if you mean to.")
    return path.is_file()


def _digest(path: Path) -> str:
    return hashlib.sha256(b"\n".join(path.read_bytes().splitlines())).hexdigest()[:16]


def _remove_if_empty(*folders: Path) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
