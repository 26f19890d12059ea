"""The panel as a widget, with the thread that updates it and the static table under it."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import anywidget
import ipywidgets
import traitlets
from IPython.core.getipython import get_ipython

from nbtasks.board.board import Board, access_of
from nbtasks.notebook import shell_tap
from nbtasks.panel.board_protocol import BoardFrame
from nbtasks.panel.html_report import asset
from nbtasks.panel.protocol import BrokenFrame, Frame, dumps
from nbtasks.panel.view import Responder, shown_part, table_of, table_output, view_of

if TYPE_CHECKING:
    import pandas as pd
    from IPython.core.interactiveshell import ExecutionResult

    from nbtasks.agents.plan_tools import PlanTools
    from nbtasks.logs.logs import Logs


_WAIT_SECONDS = 0.25
_SHORTEST_REST, _LONGEST_REST = 0.1, 0.5
# Frames are built under the GIL, at the running cell's expense: keep that near 2% of its time,
# as far as showing each change within a second allows.
# A short burst is not slowed down, so that a lone change always shows at once.
_REST_PER_CPU_SECOND = 50
# What sending one costs the kernel's other threads, which this thread's clock cannot see.
_SENDING_SECONDS = 0.004
_CREDIT_SECONDS = 1.0
_MOST_DEBT = _CREDIT_SECONDS + _LONGEST_REST
# Jupyter drops messages over its rate limit, the last one too. So resend it after these delays.
_RESEND_SECONDS = (1.0, 4.0)

_STAND_IN = "The live panel needs a running kernel. After installing nbtasks, reload the page."
_LONGEST_DELAY = 2.0
_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"

open_panels: weakref.WeakSet[TaskPanel] = weakref.WeakSet()
_publishers: dict[Hashable, Publisher] = {}


class Publisher:
    """Builds each frame once, for all the panels of one source."""

    def __init__(self, key: Hashable, source: object, follow: bool) -> None:
        self.responder = Responder(view_of(source, follow=follow, writable=True))
        self._key = key
        self._source = source  # Its id is in the key, so it must outlive us.
        self._panels: list[TaskPanel] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="nbtasks-panel", daemon=True)

    def subscribe(self, panel: TaskPanel) -> None:
        self._panels = [*self._panels, panel]
        _publishers[self._key] = self
        if self.responder.view.live and self._thread.ident is None:
            self._thread.start()

    def unsubscribe(self, panel: TaskPanel) -> None:
        self._panels = [other for other in self._panels if other is not panel]
        if self._panels or self._stopping.is_set():
            return
        _publishers.pop(self._key, None)
        self._stopping.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(5)

    def _run(self) -> None:
        published: Frame | None = None
        resend_at: list[float] = []
        paid_off_at = 0.0
        while not self._stopping.is_set():
            began = time.thread_time()
            frame = self.responder.next_frame(_WAIT_SECONDS)
            # A traceback printed from this thread would land in some other cell.
            with contextlib.suppress(Exception):
                if frame is not published:
                    for panel in self._panels:
                        panel._take(frame)
                    resend_at = [time.monotonic() + s for s in _RESEND_SECONDS] if published else []
                    published = frame
                    now = time.monotonic()
                    cost = (time.thread_time() - began + _SENDING_SECONDS) * _REST_PER_CPU_SECOND
                    paid_off_at = min(max(paid_off_at, now) + cost, now + _MOST_DEBT)
                    rest = paid_off_at - now - _CREDIT_SECONDS
                    self._stopping.wait(min(max(rest, _SHORTEST_REST), _LONGEST_REST))
                elif resend_at and time.monotonic() > resend_at[0]:
                    del resend_at[0]
                    for panel in self._panels:
                        panel._settle()
            if isinstance(frame, BrokenFrame):
                self._stopping.wait(_LONGEST_REST)
        self.responder.view.close()


def identity(source: object, follow: bool) -> Hashable:
    """Equal for sources that look the same in a panel, such as two objects for one plan."""
    shown = shown_part(source)
    if isinstance(shown, Board):
        return id(access_of(shown).engine), shown.plan
    return id(shown), follow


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
        # marimo closes a widget's comm, but not the widget, when its cell runs again.
        for panel in list(open_panels):
            if getattr(panel.comm, "_closed", False):
                panel.close()
        key = identity(source, follow)
        publisher = _publishers.get(key) or Publisher(key, source, follow)
        self._responder = publisher.responder
        self._shown = self._responder.frame()
        self._showing = threading.RLock()
        self._table_version: str | None = None  # None until the static table is shown.
        shell: Any = get_ipython()
        self._shell: Any = shell if getattr(shell, "kernel", None) else None
        self._displayed: list[object] = []
        # The table's display id, and the class by which a live view hides it.
        name = f"nbtasks-{os.urandom(6).hex()}"
        super().__init__(_frame=dumps(self._shown), _snapshot_class=name, **traits)
        self._comm_id = self.model_id
        self._own_layout = None if "layout" in traits else self.layout
        self.on_msg(lambda _, content, __: self._receive(content))
        shell_tap.listen(self._comm_id, self._receive)
        shown = shown_part(source)
        self._beside = access_of(shown).engine.panels if isinstance(shown, Board) else open_panels
        self._publisher = publisher
        publisher.subscribe(self)
        open_panels.add(self)
        self._beside.add(self)
        if self._shell:
            self._shell.events.register("post_run_cell", self._after_cell)
            with contextlib.suppress(AttributeError):  # Not every kernel has display hooks.
                shell.display_pub.register_hook(self._note_displayed)

    @property
    def selection(self) -> pd.DataFrame:
        """The selected task's row, or the selected prompt's. With nothing selected, no rows."""
        return self._responder.view.selection(self.session, self.selected)

    @property
    def logs(self) -> Logs | None:
        """The logs as now shown, which with `follow=True` are the latest. None for a board."""
        return getattr(self._responder.view, "logs", None)

    def close(self) -> None:
        """Remove the panel's views and stop watching. The static tables stay."""
        publisher, self._publisher = self._publisher, None
        if publisher:  # ipywidgets also closes a widget twice, or one that was never made.
            open_panels.discard(self)
            self._beside.discard(self)
            publisher.unsubscribe(self)
            shell_tap.ignore(self._comm_id)
            if self._shell:
                self._shell.events.unregister("post_run_cell", self._after_cell)
                with contextlib.suppress(AttributeError):
                    self._shell.display_pub.unregister_hook(self._note_displayed)
            super().close()
            self.__dict__.pop("_ipython_display_", None)  # ipywidgets 7 has just set it to None.
            if self._own_layout:
                self._own_layout.close()

    def __repr__(self) -> str:
        return f"TaskPanel(selected={self.selected!r})"

    def _ipython_display_(self) -> None:
        frame = self._responder.frame()
        if not self._shell:
            print(table_of(frame).text())
            return
        if self._publisher:
            self._take(frame)
            data, metadata = self._repr_mimebundle_() or ({}, {})
            self._shell.display_pub.publish({**data, "text/plain": _STAND_IN}, metadata)
        self._publish_table(frame, update=False)

    def _publish_table(self, frame: Frame, *, update: bool) -> None:
        """An output of its own: updating the widget's output would rebuild the view."""
        if update and (self._table_version is None or isinstance(frame, BrokenFrame)):
            return
        self._table_version, name = frame.version, self._snapshot_class
        self._shell.display_pub.publish(
            table_output(frame, name), metadata={}, transient={"display_id": name}, update=update
        )

    def _receive(self, message: object) -> None:
        self.send({"answer": self._responder.respond(message)})

    def _take(self, frame: Frame) -> None:
        with self._showing:
            if frame.at > self._shown.at:
                self._frame = dumps(frame)
                self._shown = frame

    def _settle(self) -> None:
        """Send the current frame again, now that changes have stopped, in case it was lost."""
        self.send_state("_frame")
        self._publish_table(self._shown, update=True)

    def _note_displayed(self, message: dict[str, Any]) -> dict[str, Any]:
        view = message["content"].get("data", {}).get(_WIDGET_VIEW)
        if view and self._table_version is None:
            find = ipywidgets.widget_serialization["from_json"]
            self._displayed.append(find(f"IPY_MODEL_{view.get('model_id')}", None))
        return message

    def _after_cell(self, result: ExecutionResult | None) -> None:
        # A Box does not call its children's display method, so add the table at the cell's end.
        shown, self._displayed = [*self._displayed, result and result.result], []
        if self._table_version is None:
            if not any(_holds(widget, self) for widget in shown):
                return
            self._publish_table(self._shown, update=False)
        # A notebook that is run and saved in one go must not end on an earlier state.
        # But no cell should wait for a locked board or a lost server, nor for logs to be reread.
        if isinstance(self._shown, BoardFrame) and not (self._reader and self._reader.is_alive()):
            self._reader = threading.Thread(
                target=lambda: self._take(self._responder.frame()), daemon=True
            )
            self._reader.start()
            self._reader.join(_LONGEST_DELAY)
        if self._shown.version != self._table_version:
            self._publish_table(self._shown, update=True)


def _holds(widget: object, panel: TaskPanel) -> bool:
    children = widget.children if isinstance(widget, ipywidgets.Box) else ()
    return any(child is panel or _holds(child, panel) for child in children)
