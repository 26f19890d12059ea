"""What one agent may spend, whatever its tasks. A task's budget is in `board/budgets.py`."""

from __future__ import annotations

import json

from nbtasks.agents.change_wording import quote
from nbtasks.agents.steps import Steps
from nbtasks.board import waiting
from nbtasks.board.access import Access
from nbtasks.board.inbox import dollars_in
from nbtasks.core.errors import Stopped
from nbtasks.core.text import dollars


class OwnBudget:
    """With no `dollars` there is no limit. `spent` counts the replies that have a price."""

    def __init__(self, access: Access, dollars: float | None) -> None:
        self._access, self.dollars, self.spent = access, dollars, 0.0

    def require_some_left(self, session_id: str) -> Steps[None]:
        """Once it is spent, take a person's new budget, or ask for one and raise `Stopped`."""
        while self.dollars is not None and round(self.spent, 9) >= self.dollars:
            actor = self._access.actor
            budget = dollars(self.dollars, exact=True)
            spent = f"Agent {actor} has spent {dollars(self.spent)} of its {budget} budget."
            try:
                answer = yield waiting.for_answer(
                    self._access,
                    "budget",
                    f"{spent} What is its new budget, in dollars?",
                    None,
                    key=json.dumps([actor, self._access.plan, self.dollars]),
                    session_id=session_id,
                    timeout=0,
                )
            except Stopped:
                way_out = "Give it a new one in the inbox, then run it again."
                raise Stopped(f"{spent} {way_out}", code="budget") from None
            if (raised := dollars_in(answer)) is None:
                raise Stopped(f"{spent} A person said: {quote(answer)}", code="budget")
            self.dollars = raised
