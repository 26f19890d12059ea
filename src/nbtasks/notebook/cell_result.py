"""What a `%%task` cell leaves as its task's result: its last value, and the figure that it drew."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from numbers import Number
from typing import Any

from nbtasks.board import result_files, results
from nbtasks.core.text import one_line

_LONGEST_RESULT = 2_000


class CellResult:
    """Notes the last picture that is displayed, since matplotlib closes a figure once shown."""

    def __init__(self, shell: Any) -> None:
        self._publisher, self._png = shell.display_pub, None
        if hasattr(self._publisher, "register_hook"):  # Only a kernel's has hooks.
            self._publisher.register_hook(self._note_displayed)

    def _note_displayed(self, message: dict[str, Any]) -> dict[str, Any]:
        self._png = message["content"].get("data", {}).get("image/png") or self._png
        return message

    def close(self) -> None:
        if hasattr(self._publisher, "register_hook"):
            self._publisher.unregister_hook(self._note_displayed)

    def of(self, value: object, *, is_finished: bool) -> object:
        fields, text = {}, None
        kind = result_files.kind_of(value)
        if isinstance(value, str | Number):
            text = one_line(str(value), _LONGEST_RESULT) or None
        elif isinstance(value, Mapping):
            fields = results.fields_of(value) or {}
        elif kind and not (kind == "png" and self._png):
            fields = {"figure" if kind == "png" else "value": value}
        if is_finished and (png := self._png):
            with suppress(ValueError):  # A broken picture must not cost the cell its task.
                content = base64.b64decode(png) if isinstance(png, str) else png
                fields.setdefault("figure", result_files.Picture(content))
        if isinstance(value, Mapping):
            return fields if self._png else value
        text = text or " and ".join(map(result_files.summary_of, fields.values())) or None
        return results.with_data(fields, text) if fields else text
