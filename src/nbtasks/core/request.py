"""Something that waits for a person."""

from datetime import datetime
from typing import Literal, NamedTuple

RequestKind = Literal["question", "approval", "review", "budget", "permission", "edit"]
# An answer is spent once it must not be found again, as an approval is when its call starts.
RequestState = Literal["open", "answered", "spent", "withdrawn"]

YES = "yes"


class Request(NamedTuple):
    """One item of a board's inbox. Give it, or its id, to `Board.answer`.

    `kind` is `question`, `approval`, `review`, `budget`, `permission` or `edit`. `task_id` is None
    for work outside any task. `text` says what is asked, `options` are suggested answers, and
    `asked_by` and `asked_at` say by whom and when. An answered one has `answer` and `answered_by`.
    Its other fields are private.
    """

    id: int
    kind: RequestKind
    task_id: str | None
    text: str
    options: tuple[str, ...]
    asked_by: str | None
    asked_at: datetime
    state: RequestState = "open"
    answer: str | None = None
    answered_by: str | None = None
    session_id: str | None = None
    # What makes two requests the same. For a review, it is the status that "yes" gives.
    digest: str = ""

    def __repr__(self) -> str:
        shown = ("id", "kind", "task_id", "text", "options", "asked_by", "answer")
        fields = (f"{name}={getattr(self, name)!r}" for name in shown if getattr(self, name))
        return f"Request({', '.join(fields)})"
