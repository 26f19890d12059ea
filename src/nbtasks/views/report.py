"""The panel as one file that works offline."""

from __future__ import annotations

import contextlib
import os
from functools import cache
from typing import Any

from nbtasks.core.errors import InvalidInput
from nbtasks.core.files import atomic_write
from nbtasks.core.secrets import mask_secrets
from nbtasks.logs.history.gc_pause import gc_paused
from nbtasks.views.bundle import page
from nbtasks.views.protocol import now
from nbtasks.views.view import view_of

_NUMBERS = {int, float, bool}


def write_report(source: object, path: str | os.PathLike[str], *, text: bool = False) -> None:
    """Write a `Board`, `PlanTools` or `Logs` as a self-contained, interactive HTML file.

    With `text`, a report of logs also holds their messages, inputs and outputs. Secrets are masked.
    """
    with gc_paused(), contextlib.closing(view_of(source, text=text)) as view:
        frame = view.frame()
        frame.version, frame.at = "report", now()
        html = page(_masked(frame), _masked(view.report()))
    path = os.fspath(path)
    try:
        with atomic_write(path) as file:
            file.write(html.encode())
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def _masked(message: Any) -> Any:
    """Every string is masked, so that no new field can be forgotten. Messages change in place."""
    mask = cache(mask_secrets)

    def masked(value: Any) -> Any:
        if isinstance(value, str):
            return mask(value)
        if isinstance(value, list | tuple):
            return [item if type(item) in _NUMBERS else masked(item) for item in value]
        if isinstance(value, dict):
            return {masked(key): masked(item) for key, item in value.items()}
        for name in getattr(value, "__struct_fields__", ()):
            if (field := getattr(value, name)) and type(field) not in _NUMBERS:
                setattr(value, name, masked(field))
        return value

    return masked(message)
