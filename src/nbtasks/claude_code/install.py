"""Put our hooks in Claude Code's settings files, recognise them there, and take them out again."""

import codecs
import copy
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NoReturn

from nbtasks.board.location import find_project, nearest_project
from nbtasks.claude_code import payloads
from nbtasks.claude_code.payloads import ALL_TOOLS, KEEP_GOING, KEEP_TASK_TOOLS
from nbtasks.claude_code.session_folder import IN_SHELL, QUIET, SET_ASIDE, UNGUARDED
from nbtasks.core.errors import InvalidInput, NbtasksError
from nbtasks.core.files import atomic_write

Settings = dict[str, Any]
Version = tuple[int, ...]

TASK_TOOLS = "CLAUDE_CODE_ENABLE_TODO_TOOLS"

EVENTS = (*payloads.SESSION_EVENTS, *payloads.TOOL_EVENTS, *payloads.STATE_EVENTS)
# An older client ignores a whole settings file that names one event that it does not know.
OLDEST_CLIENT = (2, 1, 101)
# The first version that is known to have this event. Without it, the follower sees an interrupt.
_INTERRUPT, _INTERRUPT_SINCE = "Interrupt", (2, 1, 358)

_TIMEOUT_SECONDS = 15
# Time for a check, whose own limit is 600 seconds unless set.
_CHECK_TIMEOUT_SECONDS = 660
_PERMISSION_TIMEOUT_SECONDS = payloads.PERMISSION_SECONDS + 60
_OURS = re.compile(r"""(^|[\s/\\'"])nbtasks(\.exe)?['"]?\s+hook(\s+--[\w-]+)*\s*$""")
_MAX_BYTES = 10_000_000
_CAT = "p=$(PATH=/bin:/usr/bin:$PATH; exec cat)"
# Every client sends the session's id first, so it is the fourth piece between quotes.
_READ = f'{_CAT}; set -f; IFS=\\"; set -- $p; d="{IN_SHELL}/$4"; '
_PASS_ON = 'printf %s "$p" | '
# Before the command, for tools other than the task tools: skip Python while the session is quiet.
_UNLESS_QUIET = (
    f"{_READ}case $p in *{payloads.TASK_FILE}*|*{payloads.JOB_ID}*) ;; "
    f'*) [ -e "$d/{QUIET}" ] && exit 0;; esac; {_PASS_ON}'
)
# Before a task call that cannot be refused: save the payload, and skip Python.
_UNLESS_UNGUARDED = (
    f'{_READ}[ -e "$d/{UNGUARDED}" ] && printf %s "$p" >"$d/$${SET_ASIDE}" && exit 0; {_PASS_ON}'
)


def claude_folder(*, user: bool) -> Path:
    """The user's own folder of settings, or else this project's."""
    if user:
        return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser()
    root, here = Path(nearest_project()), Path.cwd() / ".claude"
    return here if here.is_dir() else root / ".claude"


def settings_path(*, user: bool) -> Path:
    return claude_folder(user=user) / ("settings.json" if user else "settings.local.json")


def local_settings_in_use() -> Path:
    """In a git worktree with none of its own, newer clients read those of the main checkout."""
    own = settings_path(user=False)
    shared = Path(find_project(), ".claude", own.name)
    return shared if shared.exists() and not own.exists() else own


class SettingsFile:
    """`values` is an empty object if there is no file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with open(path, "rb") as file:
                self._raw = file.read(_MAX_BYTES + 1)
        except FileNotFoundError:
            self._raw = b""
        except OSError as error:
            raise NbtasksError(f"Cannot read {path}: {error.strerror}.") from None
        self.values = self._parse()

    def _parse(self) -> Settings:
        if len(self._raw) > _MAX_BYTES:
            self._refuse("is over 10 MB")
        try:
            text = self._raw.decode("utf-8-sig")
            values = json.loads(text.rstrip() or "{}", object_pairs_hook=self._object)
        except UnicodeDecodeError:
            self._refuse("is not UTF-8 text")
        except json.JSONDecodeError as error:
            self._refuse(f"is not valid JSON (line {error.lineno}: {error.msg})")
        except RecursionError:
            self._refuse("is nested too deeply")
        if not isinstance(values, dict):
            self._refuse("does not hold a JSON object")
        for name in ("env", "hooks"):
            if not isinstance(values.get(name, {}), dict):
                self._refuse(f'has a "{name}" that is not an object')
        for event, groups in values.get("hooks", {}).items():
            if not isinstance(groups, list):
                self._refuse(f"has {event!r} hooks that are not an array")
        return values

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                self._refuse(f"has the key {key!r} twice, and rewriting it would lose one")
            found[key] = value
        return found

    def _refuse(self, reason: str) -> NoReturn:
        raise InvalidInput(f"{self.path} {reason}. Mend it and try again; it was left as it is.")

    def write(self, values: dict[str, Any]) -> None:
        """Replace it atomically, through a symbolic link. A file left empty is removed."""
        try:
            if values or self.path.is_symlink():
                self.path.resolve().parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(self.path, private=True) as file:
                    file.write(self._styled(values))
            else:
                self.path.unlink()
        except OSError as error:
            raise NbtasksError(f"Cannot write {self.path}: {error.strerror}.") from None

    def _styled(self, values: dict[str, Any]) -> bytes:
        raw = self._raw
        indent = re.search(rb'\n([ \t]+)"', raw)
        text = json.dumps(values, ensure_ascii=False, indent=indent[1].decode() if indent else 2)
        text += "\n" * (not raw or raw.endswith(b"\n"))
        text = text.replace("\n", "\r\n") if b"\r\n" in raw else text
        mark = codecs.BOM_UTF8 * raw.startswith(codecs.BOM_UTF8)
        return mark + text.encode(errors="backslashreplace")


def latest_transcripts(project: str | None = None) -> list[Path]:
    """The newest first. With `project`, only those of the sessions opened in that folder."""
    folder = re.sub(r"[^A-Za-z0-9]", "-", project) if project else "*"
    found = []
    for path in (claude_folder(user=True) / "projects").glob(f"{folder}/*-*-*.jsonl"):
        with suppress(OSError):
            found.append((path.stat().st_mtime, path))
    return [path for _, path in sorted(found, reverse=True)]


def last_client_version() -> Version | None:
    for path in latest_transcripts()[:5]:
        with suppress(OSError), open(path, "rb") as file:
            file.seek(max(0, path.stat().st_size - 200_000))
            if found := re.findall(
                rb'"version": ?"(\d+)\.(\d+)\.(\d+)[^"]*", ?"gitBranch"', file.read()
            ):
                return tuple(map(int, found[-1]))
    return None


def python_command() -> str:
    """This Python, as the client's shell reads it."""
    path = PurePath(sys.executable).as_posix()
    return quote_for_windows(path) if sys.platform == "win32" else shlex.quote(path)


def without_shell_code(command: str) -> str:
    return command.rpartition(_PASS_ON)[2]


def quote_for_windows(path: str) -> str:
    """As both Git Bash and PowerShell read it: a line that starts with a quote is only text to
    PowerShell, so the quotes go inside the word. It also takes curly quotes for straight ones."""
    return re.sub(
        r"(['‘’‚‛]+)|[^A-Za-z0-9_:/.'‘’‚‛-]+",
        lambda found: f'"{found[0]}"' if found[1] else f"'{found[0]}'",
        path,
    )


def our_commands(settings: Settings) -> Iterator[tuple[str, str]]:
    """Each hook of ours, as its event and its command."""
    for event, groups in settings.get("hooks", {}).items():
        for group in groups:
            yield from ((event, hook["command"]) for hook in _hooks_of(group) if _is_ours(hook))


def with_ours(
    settings: Settings,
    *,
    all_tools: bool,
    keep_going: bool = False,
    version: Version | None = None,
) -> Settings:
    """`version` is that of the user's client, if it is known."""
    result = without_ours(settings)
    flags = [ALL_TOOLS] * all_tools + [KEEP_GOING] * keep_going
    flags += [KEEP_TASK_TOOLS] * (TASK_TOOLS in result.get("env", {}))
    # -P keeps the project's own modules, such as a json.py, from standing in for ours.
    command = " ".join([python_command(), "-P", "-m", "nbtasks", "hook", *flags])
    result.setdefault("env", {}).setdefault(TASK_TOOLS, "1")
    for event in EVENTS:
        if event == _INTERRUPT and (version or OLDEST_CLIENT) < _INTERRUPT_SINCE:
            continue
        groups = result.setdefault("hooks", {}).setdefault(event, [])
        before = settings.get("hooks", {}).get(event, [])
        for group in _groups(event, command, has_shell=sys.platform != "win32" and not all_tools):
            groups.insert(before.index(group) if group in before else len(groups), group)
    return result


def _groups(event: str, command: str, *, has_shell: bool) -> list[Settings]:
    def group(matcher: str | None, line: str, timeout: int = _TIMEOUT_SECONDS) -> Settings:
        hooks = [{"type": "command", "command": line, "timeout": timeout}]
        return {"hooks": hooks} if matcher is None else {"matcher": matcher, "hooks": hooks}

    if event == "PermissionRequest":
        return [group(None, command, _PERMISSION_TIMEOUT_SECONDS)]
    if event not in payloads.TOOL_EVENTS:
        return [group(payloads.IDLE if event == "Notification" else None, command)]
    is_before = event == "PreToolUse"
    timeout = _CHECK_TIMEOUT_SECONDS if is_before else _TIMEOUT_SECONDS
    if not has_shell:
        return [group("", command, timeout)]
    if event == "PostToolUseFailure":
        return [group("", _UNLESS_QUIET + command)]
    names = "|".join(payloads.LIST_TOOLS + (() if is_before else payloads.JOB_TOOLS))
    ours = _UNLESS_UNGUARDED + command if is_before else command
    others = group(f"^(?!({names})$)", _UNLESS_QUIET + command)
    return [group(f"^({names})$", ours, timeout), others]


def is_current(settings: Settings) -> bool:
    """Whether they hold what this release installs, rather than an earlier one's hooks."""
    commands = list(our_commands(settings))
    has_shell = sys.platform != "win32" and ALL_TOOLS not in flags_of(settings)
    if not set(EVENTS) - {_INTERRUPT} <= dict(commands).keys():
        return False
    asking = (hook for group in settings["hooks"]["PermissionRequest"] for hook in _hooks_of(group))
    if any(_is_ours(hook) and hook.get("timeout") == _TIMEOUT_SECONDS for hook in asking):
        return False
    return not has_shell or any(c != without_shell_code(c) for _, c in commands)


def flags_of(settings: Settings) -> set[str]:
    words = {word for _, command in our_commands(settings) for word in command.split()}
    return words & {ALL_TOOLS, KEEP_GOING}


def without_ours(settings: Settings) -> Settings:
    result = copy.deepcopy(settings)
    found = list(our_commands(result))
    if not found:
        return result
    hooks, environment = result["hooks"], result.get("env", {})
    for event in dict(found):
        for group in hooks[event][:]:
            if others := [hook for hook in _hooks_of(group) if not _is_ours(hook)]:
                group["hooks"] = others
            elif _hooks_of(group):
                hooks[event].remove(group)
        if not hooks[event]:
            del hooks[event]
    if not hooks:
        del result["hooks"]
    # A hook that the user wrote by hand never came with the setting.
    was_ours = any(" -P -m " in command and KEEP_TASK_TOOLS not in command for _, command in found)
    if was_ours and environment.get(TASK_TOOLS) == "1":
        del environment[TASK_TOOLS]
        if not environment:
            del result["env"]
    return result


def differences(before: Settings, after: Settings) -> list[str]:
    """Only our own lines, as the rest of the file may hold secrets."""
    old, new = _lines(before), _lines(after)
    gone, added = [x for x in old if x not in new], [x for x in new if x not in old]
    named = {line.partition(":")[0] for line in gone + added}
    changed = [
        f"~ {event}: its matcher, timeout or shell code"
        for event in dict(our_commands(after))
        if event not in named and before["hooks"][event] != after["hooks"][event]
    ]
    return [*(f"- {line}" for line in gone), *changed, *(f"+ {line}" for line in added)]


def _lines(settings: Settings) -> list[str]:
    value = settings.get("env", {}).get(TASK_TOOLS)
    hooks = (f"{event}: {without_shell_code(command)}" for event, command in our_commands(settings))
    return [f"env: {TASK_TOOLS}={value}"] * (value is not None) + list(dict.fromkeys(hooks))


def _hooks_of(group: Any) -> list[Any]:
    hooks = group.get("hooks") if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []


def _is_ours(hook: Any) -> bool:
    command = hook.get("command") if isinstance(hook, dict) else None
    return isinstance(command, str) and "nbtasks" in command and bool(_OURS.search(command))


def is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")
