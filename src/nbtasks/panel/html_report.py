"""The panel as one HTML page: its built script and styles, and the offline report."""

import base64
import contextlib
import hashlib
import os
from functools import cache
from importlib.resources import files
from typing import Any

from nbtasks.core.errors import InvalidInput
from nbtasks.core.files import atomic_write
from nbtasks.core.gc_pause import gc_paused
from nbtasks.core.secrets import mask_secrets
from nbtasks.panel.protocol import Frame, PanelMessage, dumps, now
from nbtasks.panel.view import table_of, view_of

_NUMBERS = {int, float, bool}


@cache
def asset(name: str) -> str:
    return (files("nbtasks.panel") / "static" / name).read_text(encoding="utf-8")


def page(frame: Frame, report: PanelMessage | None = None, *, takes_answers: bool = False) -> str:
    """A page that holds all it needs. Unless it is a report, it asks its server."""
    script = asset("panel.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    ) + ("; connect-src 'self'" if report is None else "")
    # With no `<` left, no text can end the script element or open a comment in it.
    data = dumps({"frame": frame, "report": report, "takesAnswers": takes_answers}).replace(
        "<", "\\u003c"
    )
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>nbtasks{"" if report is None else " report"}</title>
<link rel="icon" href="data:,">
<style>{asset("panel.css")}</style>
</head>
<body class="nbtasks-page">
<main id="nbtasks-page"></main>
<noscript>{table_of(frame).html()}</noscript>
<script type="application/json" id="nbtasks-data">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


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
