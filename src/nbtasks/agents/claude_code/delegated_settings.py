"""Give a delegated run our hooks by `--settings`, unless the client will find them itself."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from nbtasks.agents.claude_code import hook_settings
from nbtasks.agents.claude_code.settings_file import SettingsFile, settings_path
from nbtasks.core.errors import InvalidInput, NbtasksError


def with_our_hooks(arguments: list[str], path: Path) -> list[str]:
    """The client's arguments. The settings that they name, if any, are written to `path`."""
    sources, _ = _pop_option("--setting-sources", arguments)
    if _are_installed("user,project,local" if sources is None else sources):
        return arguments
    # The client takes one `--settings` only, so ours are added to a copy of the user's.
    given, others = _pop_option("--settings", arguments)
    if given and given.lstrip().startswith("{"):
        path.write_text(given, "utf-8")
    elif given and not Path(given).is_file():
        raise InvalidInput(f"--settings names {given}, which is not a file in {Path.cwd()}.")
    elif given:
        path.write_bytes(Path(given).read_bytes())
    values = hook_settings.with_ours(SettingsFile(path).values, all_tools=False)
    path.write_text(json.dumps(values), "utf-8")
    return [*others, "--settings", str(path)]


def _are_installed(sources: str) -> bool:
    files = {
        "user": settings_path(user=True),
        "project": Path(".claude", "settings.json"),
        "local": Path(".claude", "settings.local.json"),
    }
    for source in files.keys() & map(str.strip, sources.split(",")):
        with suppress(NbtasksError):  # The client ignores an invalid file too.
            if hook_settings.is_current(SettingsFile(files[source]).values):
                return True
    return False


def _pop_option(flag: str, arguments: list[str]) -> tuple[str | None, list[str]]:
    """The flag's last value, and the other arguments."""
    value, others, words = None, [], iter(arguments)
    for word in words:
        name, equals, attached = word.partition("=")
        if name == flag:
            value = attached if equals else next(words, None)
        else:
            others.append(word)
    return value, others
