"""The panel over read-only HTTP: a page, and answers to what it polls for."""

import json

from nbtasks.panel.html_report import page
from nbtasks.panel.view import Responder, view_of


class Dashboard:
    """Shows a `Board`, `PlanTools` or `Logs`, and follows it. Thread-safe; its calls block."""

    def __init__(self, source: object) -> None:
        self._responder = Responder(view_of(source, follow=True))

    def page(self) -> str:
        """The HTML for `GET /`."""
        return page(self._responder.frame())

    def answer(self, q: str) -> str:
        """The JSON for `GET /api/panel?q=…`. A bad request gets `{"error": …}`."""
        try:
            message = json.loads(q)
        except (ValueError, RecursionError):
            message = None
        return self._responder.respond(message)

    def close(self) -> None:
        self._responder.view.close()
