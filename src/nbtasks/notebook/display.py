"""Show a board or logs wherever the code runs. Widget code is loaded only when it is needed."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nbtasks.notebook.panel import TaskPanel

# A widget keeps its source in memory for ever. Past this many, the oldest is closed.
_MOST_PANELS = 16

_panels: dict[Hashable, TaskPanel] = {}


def show(source: Any, *, follow: bool = False) -> None:
    """Display the live panel with its static table, or text where there is no kernel."""
    if _has_kernel():
        panel_for(source, follow=follow)._ipython_display_()
        return
    from nbtasks.panel.protocol import now
    from nbtasks.panel.view import table_of, view_of

    frame = view_of(source).frame()
    frame.at = now()
    print(table_of(frame).text())


def panel_for(source: Any, *, follow: bool = False) -> TaskPanel:
    """The one widget for this source. Each new one would add its script to a saved notebook."""
    from nbtasks.notebook.panel import TaskPanel, identity, open_panels

    if not _has_kernel():  # In marimo a widget belongs to one run of one cell.
        return TaskPanel(source, follow=follow)
    key = identity(source, follow)
    panel = _panels.pop(key, None)
    if panel is None or panel not in open_panels or getattr(panel.comm, "_closed", False):
        panel = TaskPanel(source, follow=follow)
    _panels[key] = panel
    if len(_panels) > _MOST_PANELS:
        _panels.pop(next(iter(_panels))).close()
    return panel


def close_all() -> None:
    """Close every panel, and with them their threads, hooks and the shell tap."""
    _panels.clear()
    if module := sys.modules.get("nbtasks.notebook.panel"):
        for panel in list(module.open_panels):
            panel.close()


def _has_kernel() -> bool:
    from IPython.core.getipython import get_ipython

    return getattr(get_ipython(), "kernel", None) is not None
