"""Read the arguments that a user gives for `claude`, and the settings that it would load."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nbtasks.core.tool_values import as_object

WORKTREE = ("--worktree", "-w")
_SESSION_FLAGS = ("--resume", "-r", "--session-id", "--from-pr")
_SESSION_SWITCHES = ("--continue", "-c", "--fork-session")
# With these it runs no hooks, keeps no transcript to read costs from, or works out of our sight.
_UNSUPERVISED_FLAGS = (
    *("--bare", "--safe-mode", "--no-session-persistence", "--bg", "--background"),
    *("--cloud", "--remote", "--environment", "--teleport", "--desktop", "--tmux"),
)
_UNSUPERVISED_VARIABLES = (
    "CLAUDE_CODE_SIMPLE",
    "CLAUDE_CODE_SAFE_MODE",
    "CLAUDE_CODE_SKIP_PROMPT_HISTORY",
)


def pop_option(arguments: Sequence[str], *flags: str) -> tuple[str | None, list[str]]:
    """The option's last value, which is empty if it has none, and the other arguments."""
    value, others, words = None, [], list(arguments)
    while words:
        word = words.pop(0)
        is_short = re.match(r"-\w", word)
        name, attached = (word[:2], word[2:]) if is_short else word.partition("=")[::2]
        if name not in flags:
            others.append(word)
        elif word == name and words and not words[0].startswith("-"):
            value = words.pop(0)
        else:
            value = attached
    return value, others


def worktree_name(arguments: Sequence[str]) -> str | None:
    """The name of its folder. Empty if the client is to make one up, and None for no worktree."""
    name = pop_option(arguments, *WORKTREE)[0]
    return name and name.replace("/", "+")


def without_session(arguments: Sequence[str]) -> list[str]:
    """Without those that choose the session."""
    return [w for w in pop_option(arguments, *_SESSION_FLAGS)[1] if w not in _SESSION_SWITCHES]


def settings_files(arguments: Sequence[str], folder: str) -> list[Path]:
    """Those that the client loads when started in the folder. The last wins."""
    users = Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser()
    files = {
        "user": users / "settings.json",
        "project": Path(folder, ".claude", "settings.json"),
        "local": Path(folder, ".claude", "settings.local.json"),
    }
    sources = "" if "--restricted" in arguments else pop_option(arguments, "--setting-sources")[0]
    names = files if sources is None else [name.strip() for name in sources.split(",")]
    return [path for name, path in files.items() if name in names]


def why_unsupervised(arguments: Sequence[str], folder: str) -> str | None:
    """What would keep our hooks from metering and stopping the client, if anything."""
    for word in arguments:
        if (flag := word.partition("=")[0]) in _UNSUPERVISED_FLAGS:
            return flag
    found = {name: (value, "the environment") for name, value in os.environ.items()}
    for where, text in _settings(arguments, folder):
        with suppress(ValueError):  # The client ignores an invalid file too.
            values = as_object(json.loads(text))
            found |= {n: (v, where) for n, v in {**as_object(values.get("env")), **values}.items()}
    for name in ("disableAllHooks", *_UNSUPERVISED_VARIABLES):
        value, where = found.get(name, ("", ""))
        if str(value).strip().lower() in ("1", "true", "yes", "on"):
            return f"{name} in {where}"
    return None


def _settings(arguments: Sequence[str], folder: str) -> Iterator[tuple[str, bytes]]:
    given = pop_option(arguments, "--settings")[0] or ""
    for path in (*settings_files(arguments, folder), Path(folder, given)):
        with suppress(OSError):
            yield str(path), path.read_bytes()
    yield "--settings", os.fsencode(given)
