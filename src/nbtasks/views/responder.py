"""The Python end of the panel's protocol, for any transport."""

from __future__ import annotations

import threading

from msgspec.structs import replace

from nbtasks.core.errors import NbtasksError
from nbtasks.views.protocol import (
    Answer,
    BrokenFrame,
    Command,
    Envelope,
    Frame,
    Sync,
    TableOutput,
    TableQuestion,
    checked,
    dumps,
    line,
    now,
    read_request,
)
from nbtasks.views.view import View, table_output

_REMEMBERED_COMMANDS = 1_000


class Responder:
    """Thread-safe, and never raises: a failure is something for the panel to show."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._frame = Frame()
        self._framing = threading.RLock()
        self._outcomes: dict[str, Answer] = {}
        self._commanding = threading.RLock()

    def frame(self) -> Frame:
        """The current frame: the same object for as long as nothing changes."""
        with self._framing:
            try:
                # Read the version first: if the source changes meanwhile, we only build again.
                version = self.view.version()
                if version != self._frame.version:
                    self._set_frame(version, self.view.frame())
            except Exception as error:
                self._set_error(error)
            return self._frame

    def next_frame(self, timeout: float) -> Frame:
        """The current frame, once something has changed or the time is up."""
        try:
            self.view.wait(self._frame.version, timeout)
        except Exception as error:  # Asking again could double a long wait for a lost server.
            with self._framing:
                self._set_error(error)
                return self._frame
        return self.frame()

    def _set_frame(self, version: str, frame: Frame) -> None:
        # Views drop a frame that is older than theirs, so `at` rises even if the clock is set back.
        self._frame = replace(frame, version=version, at=max(now(), self._frame.at + 1))

    def _set_error(self, error: Exception) -> None:
        if self._frame.version != (message := explain(error)):
            self._set_frame(message, BrokenFrame(message))

    def respond(self, message: object) -> str:
        """The answer to a message, as JSON text."""
        rid = ""
        try:
            envelope = checked(message, Envelope)
            rid = envelope.rid
            request = read_request(message, envelope, (Sync, TableQuestion, *self.view.requests))
            if isinstance(request, Sync):
                frame = self.frame()
                answer = Answer(frame=None if frame.version == request.version else frame)
            elif isinstance(request, TableQuestion):
                frame = self.frame()
                answer = (
                    Answer(error=frame.error)
                    if isinstance(frame, BrokenFrame)
                    else Answer(value=TableOutput(table_output(frame, request.name)))
                )
            elif isinstance(request, Command):
                answer = replace(self._once(rid, request), frame=self.frame())
            else:
                answer = Answer(value=self.view.answer(request))
        except Exception as error:
            answer = Answer(error=explain(error))
        return dumps(replace(answer, rid=rid, now=now()))

    def _once(self, rid: str, command: Command) -> Answer:
        # A view repeats a command whose answer was lost.
        with self._commanding:
            if rid not in self._outcomes:
                try:
                    self._outcomes[rid] = Answer(value=self.view.answer(command))
                except Exception as error:
                    self._outcomes[rid] = Answer(error=explain(error))
                if len(self._outcomes) > _REMEMBERED_COMMANDS:
                    del self._outcomes[next(iter(self._outcomes))]
            return self._outcomes[rid]


def explain(error: Exception) -> str:
    ours = isinstance(error, NbtasksError)
    return line(str(error) if ours else f"{type(error).__name__}: {error}", 600)
