"""The hooks that we add to Claude Code's settings, and how we recognise them there."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Iterator
from typing import Any

from nbtasks.agents.claude_code import hook_command, payloads
from nbtasks.agents.claude_code.payloads import ALL_TOOLS, KEEP_GOING, KEEP_TASK_TOOLS

Settings = dict[str, Any]

TASK_TOOLS = "CLAUDE_CODE_ENABLE_TODO_TOOLS"
Version = tuple[int, ...]

EVENTS = (*payloads.SESSION_EVENTS, *payloads.TOOL_EVENTS, *payloads.STATE_EVENTS)
# An older client ignores a whole settings file that names one event that it does not know.
OLDEST_CLIENT = (2, 1, 101)
# The first version that is known to have this event. Without it, the follower sees an interrupt.
_INTERRUPT, _INTERRUPT_SINCE = "Interrupt", (2, 1, 358)

_TIMEOUT_SECONDS = 15
# Time for a check, whose own limit is 600 seconds unless set.
_CHECK_TIMEOUT_SECONDS = 660
_OURS = re.compile(r"""(^|[\s/\\'"])nbtasks(\.exe)?['"]?\s+hook(\s+--[\w-]+)*\s*$""")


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
    command = hook_command.plain(flags + [KEEP_TASK_TOOLS] * (TASK_TOOLS in result.get("env", {})))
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

    if event not in payloads.TOOL_EVENTS:
        return [group(payloads.IDLE if event == "Notification" else None, command)]
    is_before = event == "PreToolUse"
    timeout = _CHECK_TIMEOUT_SECONDS if is_before else _TIMEOUT_SECONDS
    if not has_shell:
        return [group("", command, timeout)]
    if event == "PostToolUseFailure":
        return [group("", hook_command.unless_quiet(command))]
    names = "|".join(payloads.LIST_TOOLS + (() if is_before else payloads.JOB_TOOLS))
    return [
        group(
            f"^({names})$",
            hook_command.unless_unguarded(command) if is_before else command,
            timeout,
        ),
        group(f"^(?!({names})$)", hook_command.unless_quiet(command)),
    ]


def is_current(settings: Settings) -> bool:
    """Whether they hold what this release installs, rather than an earlier one's hooks."""
    commands = list(our_commands(settings))
    has_shell = sys.platform != "win32" and ALL_TOOLS not in flags_of(settings)
    if not set(EVENTS) - {_INTERRUPT} <= dict(commands).keys():
        return False
    return not has_shell or any(c != hook_command.without_shell_code(c) for _, c in commands)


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
        hooks[event] = [kept for group in hooks[event] for kept in _others_in(group)]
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
    return [f"env: {TASK_TOOLS}={value}"] * (value is not None) + list(
        dict.fromkeys(
            f"{event}: {hook_command.without_shell_code(command)}"
            for event, command in our_commands(settings)
        )
    )


def _others_in(group: Any) -> list[Any]:
    hooks = _hooks_of(group)
    others = [hook for hook in hooks if not _is_ours(hook)]
    if others == hooks:
        return [group]
    return [{**group, "hooks": others}] if others else []


def _hooks_of(group: Any) -> list[Any]:
    hooks = group.get("hooks") if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []


def _is_ours(hook: Any) -> bool:
    command = hook.get("command") if isinstance(hook, dict) else None
    return isinstance(command, str) and "nbtasks" in command and bool(_OURS.search(command))


def is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")
