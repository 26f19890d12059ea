"""The Python end of the panel's protocol, for any transport."""

from __future__ import annotations

import threading

from nbtasks.core.errors import NbtasksError
from nbtasks.views.request import Request
from nbtasks.views.view import View
from nbtasks.views.wire import Json, dumps, line, now

_REMEMBERED_COMMANDS = 1_000


class Responder:
    """Thread-safe, and never raises: a failure is something for the panel to show."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._frame: Json = {"version": "", "at": 0}
        self._framing = threading.RLock()
        self._outcomes: dict[str, Json] = {}
        self._commanding = threading.RLock()

    def frame(self) -> Json:
        """The current frame: the same object for as long as nothing changes."""
        with self._framing:
            try:
                # Version first: a frame that is newer than its version is only built again.
                version = self.view.version()
                if version != self._frame["version"]:
                    self._adopt(version, self.view.frame())
            except Exception as error:
                self._break(error)
            return self._frame

    def next_frame(self, timeout: float) -> Json:
        """The current frame, once something has changed or the time is up."""
        try:
            self.view.wait(self._frame["version"], timeout)
        except Exception as error:  # Asking again could double a long wait for a lost server.
            with self._framing:
                self._break(error)
                return self._frame
        return self.frame()

    def _adopt(self, version: str, frame: Json) -> None:
        # Views drop a frame that is older than theirs, so `at` rises even if the clock is set back.
        self._frame = {**frame, "version": version, "at": max(now(), self._frame["at"] + 1)}

    def _break(self, error: Exception) -> None:
        if self._frame.get("error") != (message := explain(error)):
            self._adopt(message, {"kind": "broken", "error": message})

    def respond(self, message: object) -> str:
        """The answer to a message, as JSON text."""
        answer: Json = {}
        try:
            request = Request(message)
            answer["rid"] = request.name("rid")
            kind = request.choice("type", ("sync", *self.view.questions, *self.view.commands))
            if kind == "sync":
                frame = self.frame()
                if frame["version"] != request.name("version"):
                    answer["frame"] = frame
            elif kind in self.view.commands:
                answer.update(self._once(answer["rid"], kind, request), frame=self.frame())
            else:
                answer["value"] = self.view.answer(kind, request)
        except Exception as error:
            answer["error"] = explain(error)
        return dumps({**answer, "now": now()})

    def _once(self, rid: str, kind: str, request: Request) -> Json:
        # A view repeats a command whose answer was lost.
        with self._commanding:
            if rid not in self._outcomes:
                try:
                    self._outcomes[rid] = {"value": self.view.answer(kind, request)}
                except Exception as error:
                    self._outcomes[rid] = {"error": explain(error)}
                if len(self._outcomes) > _REMEMBERED_COMMANDS:
                    del self._outcomes[next(iter(self._outcomes))]
            return self._outcomes[rid]


def explain(error: Exception) -> str:
    ours = isinstance(error, NbtasksError)
    return line(str(error) if ours else f"{type(error).__name__}: {error}", 600)
