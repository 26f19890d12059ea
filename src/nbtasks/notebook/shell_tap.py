"""Receive the panel's messages while a cell is running.

A kernel handles messages in order, so a click waits for every running and queued cell.
ipykernel 7 reads its shell socket on a thread of its own. This wraps that reader, keeps the
custom messages of our widgets, and passes everything else on untouched. While a cell runs, it also
answers a reloaded page that asks for the state of all widgets. It relies on internals:
where they are missing, or with NBTASKS_SHELL_TAP=0, clicks take the ordinary way and wait.
"""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from IPython.core.getipython import get_ipython

Handler = Callable[[object], None]

_WIDGET_CONTROL = "jupyter.widget.control"

_handlers: dict[str, Handler] = {}
_tap: _Tap | None = None


def listen(comm_id: str, handler: Handler) -> None:
    """Call the handler, on another thread, with each custom message to this comm, if we can."""
    global _tap
    _handlers[comm_id] = handler
    kernel = getattr(get_ipython(), "kernel", None)
    if _tap is None and _is_wanted() and _can_tap(kernel):
        _tap = _Tap(kernel)


def ignore(comm_id: str) -> None:
    """Undo `listen`. After the last one, the kernel is as it was."""
    global _tap
    _handlers.pop(comm_id, None)
    if _tap and not _handlers:
        _tap.remove()
        _tap = None


def _is_wanted() -> bool:
    return os.environ.get("NBTASKS_SHELL_TAP", "").lower() not in ("0", "false", "no", "off")


def _can_tap(kernel: Any) -> bool:
    with contextlib.suppress(AttributeError):
        reader, current = kernel.shell_channel_thread_main, kernel.shell_stream._recv_callback
        # Our last tap stays in place until the reader's thread gets to removing it.
        # Anything else there is a newer design, or another tool's tap.
        if current == reader or current.__module__ == __name__:
            return bool(kernel.shell_channel_thread.io_loop and inspect.iscoroutinefunction(reader))
    return False


class _Tap:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        # One worker keeps clicks in order, and keeps the board's locks off the reader's thread.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="nbtasks-tap")
        # The comms over which a page asked for the widgets' state while a cell ran.
        self._restoring: set[str] = set()
        self._read_with(self._receive)

    def remove(self) -> None:
        self._read_with(self._kernel.shell_channel_thread_main)
        self._worker.shutdown(cancel_futures=True)

    def _read_with(self, callback: object) -> None:
        loop = self._kernel.shell_channel_thread.io_loop
        loop.add_callback(self._kernel.shell_stream.on_recv, callback, copy=False)

    async def _receive(self, frames: list[Any]) -> None:
        with contextlib.suppress(Exception):  # The kernel deals with anything unexpected.
            if _is_wanted() and self._claim(frames):
                return
        await self._kernel.shell_channel_thread_main(frames)

    def _claim(self, frames: list[Any]) -> bool:
        session = self._kernel.session
        _, parts = session.feed_identities(frames, copy=False)
        # This checks the signature, and with content=False leaves the message for the kernel.
        message = session.deserialize(parts, content=False, copy=False)
        kind = message["msg_type"]
        if kind not in ("comm_open", "comm_msg", "comm_close"):
            return False
        content = session.unpack(message["content"])
        comm_id, handler = content["comm_id"], _handlers.get(content["comm_id"])
        if content.get("target_name") == _WIDGET_CONTROL and self._is_busy():
            self._restoring.add(comm_id)
        is_ours = kind == "comm_msg" and handler and content["data"].get("method") == "custom"
        if not (is_ours or comm_id in self._restoring):
            return False
        message = session.deserialize(parts, content=True, copy=False)  # Its signature is now used.
        if handler:
            self._worker.submit(handler, content["data"].get("content"))
        else:
            self._worker.submit(getattr(self._kernel.comm_manager, kind), None, None, message)
        return True

    def _is_busy(self) -> bool:
        return bool(self._kernel._main_asyncio_lock.locked())
