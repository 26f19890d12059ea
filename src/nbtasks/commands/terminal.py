"""Text for a terminal: messages, warnings and JSON."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nbtasks.core.errors import NbtasksWarning
from nbtasks.core.text import inert, one_line


def say(message: str) -> None:
    print(f"nbtasks: {one_line(message)}", file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show our warnings without a source line, which would not be the user's."""
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, NbtasksWarning):
            say(f"warning: {message}")
        else:
            show_others(message, category, *place, **more)

    try:
        warnings.showwarning = show
        yield
    finally:
        warnings.showwarning = show_others


def json_text(value: object) -> str:
    """Readable JSON where that is safe to print, else JSON in ASCII."""
    text = json.dumps(value, ensure_ascii=False, indent=2)
    is_utf8 = str(getattr(sys.stdout, "encoding", "")).lower() in ("utf-8", "utf8")
    return text if is_utf8 and inert(text) == text else json.dumps(value, indent=2)
