"""The panel as a widget."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING, Any

import anywidget
import ipywidgets
import traitlets
from IPython.core.getipython import get_ipython

from nbtasks.notebook import shell_tap
from nbtasks.notebook.publisher import Publisher
from nbtasks.notebook.snapshot import Snapshot
from nbtasks.views.board.protocol import BoardFrame
from nbtasks.views.bundle import asset
from nbtasks.views.protocol import Frame, dumps
from nbtasks.views.view import table_of

if TYPE_CHECKING:
    import pandas as pd
    from IPython.core.interactiveshell import ExecutionResult

    from nbtasks.agents.plan_tools import PlanTools
    from nbtasks.board.board import Board
    from nbtasks.logs.logs import Logs

_STAND_IN = "The live panel needs a running kernel. After installing nbtasks, reload the page."
_LONGEST_DELAY = 2.0
_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"

open_panels: weakref.WeakSet[TaskPanel] = weakref.WeakSet()


class TaskPanel(anywidget.AnyWidget):
    """The live panel of a `Board` or `PlanTools`, or the replay of `Logs`.

    `selected` is the id of the task that is open, or "". For logs, `session` is the id of the
    session that is open, and `follow=True` keeps reading them as they grow.

    >>> from nbtasks import Board
    >>> board = Board(":memory:")
    >>> panel = TaskPanel(board)
    >>> panel.selected = board.add("Load prices").id
    >>> list(panel.selection["subject"])
    ['Load prices']
    >>> panel.close()
    """

    _esm = asset("panel.js")
    _css = asset("panel.css")

    selected = traitlets.Unicode("").tag(sync=True)
    session = traitlets.Unicode("").tag(sync=True)
    # JSON text: the kernel would otherwise walk every value in Python before sending it.
    _frame = traitlets.Unicode().tag(sync=True)
    _snapshot_class = traitlets.Unicode().tag(sync=True)

    _publisher: Publisher | None = None
    _reader: threading.Thread | None = None

    def __init__(
        self, source: Board | PlanTools | Logs, *, follow: bool = False, **traits: Any
    ) -> None:
        _close_abandoned()
        publisher = Publisher.of(source, follow)
        self._responder = publisher.responder
        self._shown = self._responder.frame()
        self._showing = threading.RLock()
        self._snapshot = Snapshot()
        shell: Any = get_ipython()
        self._shell = shell if getattr(shell, "kernel", None) else None
        self._displayed: list[object] = []
        super().__init__(_frame=dumps(self._shown), _snapshot_class=self._snapshot.name, **traits)
        self._comm_id = self.model_id
        self._own_layout = None if "layout" in traits else self.layout
        self.on_msg(lambda _, content, __: self._receive(content))
        shell_tap.listen(self._comm_id, self._receive)
        self._publisher = publisher
        publisher.subscribe(self)
        open_panels.add(self)
        if self._shell:
            self._shell.events.register("post_run_cell", self._after_cell)
        if _has_display_hooks(self._shell):
            shell.display_pub.register_hook(self._note_displayed)

    @property
    def selection(self) -> pd.DataFrame:
        """The selected task's row, or the selected prompt's. With nothing selected, no rows."""
        return self._responder.view.selection(self.session, self.selected)

    @property
    def logs(self) -> Logs | None:
        """The logs as now shown, which with `follow=True` are the latest. None for a board."""
        logs: Logs | None = getattr(self._responder.view, "logs", None)
        return logs

    def close(self) -> None:
        """Remove the panel's views and stop watching. The static tables stay."""
        publisher, self._publisher = self._publisher, None
        if publisher:  # ipywidgets also closes a widget twice, or one that was never made.
            open_panels.discard(self)
            publisher.unsubscribe(self)
            shell_tap.ignore(self._comm_id)
            if self._shell:
                self._shell.events.unregister("post_run_cell", self._after_cell)
            if self._shell and _has_display_hooks(self._shell):
                self._shell.display_pub.unregister_hook(self._note_displayed)
            super().close()
            self.__dict__.pop("_ipython_display_", None)  # ipywidgets 7 has just set it to None.
            if self._own_layout:
                self._own_layout.close()

    def __repr__(self) -> str:
        return f"TaskPanel(selected={self.selected!r})"

    def _ipython_display_(self) -> None:
        shell: Any = get_ipython()
        frame = self._responder.frame()
        if getattr(shell, "kernel", None) is None:
            print(table_of(frame).text())
            return
        if self._publisher:
            self._take(frame)
            data, metadata = self._repr_mimebundle_() or ({}, {})
            shell.display_pub.publish({**data, "text/plain": _STAND_IN}, metadata)
        self._snapshot.show(shell, frame)

    def _receive(self, message: object) -> None:
        self.send({"answer": self._responder.respond(message)})

    def _take(self, frame: Frame) -> None:
        with self._showing:
            if frame.at > self._shown.at:
                self._frame = dumps(frame)
                self._shown = frame

    def _settle(self) -> None:
        self.send_state("_frame")
        self._snapshot.forget()
        self._snapshot.refresh(self._shown)

    def _note_displayed(self, message: dict[str, Any]) -> dict[str, Any]:
        view = message["content"].get("data", {}).get(_WIDGET_VIEW)
        if view and not self._snapshot.is_shown:
            find = ipywidgets.widget_serialization["from_json"]
            self._displayed.append(find(f"IPY_MODEL_{view.get('model_id')}", None))
        return message

    def _after_cell(self, result: ExecutionResult | None) -> None:
        # A Box does not call its children's display method, so add the table at the cell's end.
        shown, self._displayed = [*self._displayed, result and result.result], []
        if not self._snapshot.is_shown:
            if not any(_holds(widget, self) for widget in shown):
                return
            self._snapshot.show(self._shell, self._shown)
        # A notebook that is run and saved in one go must not end on an earlier state.
        # But no cell should wait for a locked board or a lost server, nor for logs to be reread.
        if isinstance(self._shown, BoardFrame) and not (self._reader and self._reader.is_alive()):
            self._reader = threading.Thread(
                target=lambda: self._take(self._responder.frame()), daemon=True
            )
            self._reader.start()
            self._reader.join(_LONGEST_DELAY)
        self._snapshot.refresh(self._shown)


def _has_display_hooks(shell: object) -> bool:
    return hasattr(getattr(shell, "display_pub", None), "register_hook")


def _holds(widget: object, panel: TaskPanel) -> bool:
    children = widget.children if isinstance(widget, ipywidgets.Box) else ()
    return any(child is panel or _holds(child, panel) for child in children)


def _close_abandoned() -> None:
    # marimo closes a widget's comm, but not the widget, when its cell runs again.
    for panel in list(open_panels):
        if getattr(panel.comm, "_closed", False):
            panel.close()
