"""The panel as one file that works offline."""

from __future__ import annotations

import contextlib
import os

from nbtasks.core.errors import InvalidInput
from nbtasks.views.bundle import page
from nbtasks.views.view import view_of
from nbtasks.views.wire import now


def write_report(source: object, path: str | os.PathLike[str]) -> None:
    """Write a `Board`, `PlanTools` or `Logs` as a self-contained, interactive HTML file."""
    with contextlib.closing(view_of(source)) as view:
        text = page({**view.frame(), "version": "report", "at": now()}, view.archive())
    path = os.fspath(path)
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "w", encoding="utf-8", newline="\n") as file:
            file.write(text)
        os.replace(draft, path)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)
