"""A person's answer to a request, and what it does to the task."""

import re

from nbtasks.board import checks, gate, history, invariants, limits
from nbtasks.board.access import Access
from nbtasks.board.record import Record
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import Store
from nbtasks.board.taskfile import edit_requests
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import Conflict, InvalidInput
from nbtasks.core.task import ALWAYS, YES, Request, Status
from nbtasks.core.text import one_line

_AGREEING = (YES, "y", "ok", "okay", "approve", "approved", "allow")
# Only by itself or before a reason, since "no limit" and "no problem" mean the opposite.
_REFUSAL = re.compile(r"(no|n|nope|no thanks|stop|refuse|deny|enough)\s*([^\w\s]|$)")


def answer(access: Access, request: Request | int | str, text: object) -> Request:
    gate.check_may_answer(access.author)
    is_number = isinstance(text, int | float) and not isinstance(text, bool)
    said = limits.required_text(str(text) if is_number else text, "answer").strip()
    word = said.casefold().rstrip(".!")

    def change(tx: Transaction) -> tuple[Request, Record | None]:
        found = _find_open(tx.store, request)
        is_always = found.kind == "approval" and word == ALWAYS
        is_yes = found.kind != "question" and word in _AGREEING
        if supervision.is_in_terminal(found):
            raise InvalidInput(
                f"Request {found.id} is a client's permission prompt. Answer it in its terminal."
            )
        if found.kind == "permission" and word == ALWAYS:
            raise InvalidInput("Answer yes for this call. Only --allowedTools allows them all.")
        dollars = limits.dollars_in(said) if found.kind == "budget" else None
        if found.kind == "budget" and dollars is None and not _REFUSAL.match(word):
            raise InvalidInput("Answer with the new budget in dollars, such as 5, or refuse: no.")
        edit = supervision.open_edit(tx.store, found.task_id or "") if found.kind == "edit" else {}
        closed = tx.close_request(found, ALWAYS if is_always else YES if is_yes else said)
        for other in supervision.open_requests(tx.store, found.task_id) if is_always else ():
            if _same_tool(other) == _same_tool(found):
                tx.close_request(other, ALWAYS)
        record = tx.store.get(found.task_id or "")
        if record and found.kind == "review":
            _end_review(tx, access, record, closed)
        elif record and edit and is_yes:
            edit_requests.apply(tx, record, edit)
        elif record and dollars is not None:
            tx.edit(record, budget=dollars)
        return closed, record

    closed, record = access.write(change)
    if record and (closed.kind, closed.digest, closed.answer) == ("review", Status.COMPLETED, YES):
        from nbtasks.board.jobs.changes import log_accepted

        log_accepted(access, record)
    return closed


def _same_tool(request: Request) -> tuple[object, ...]:
    """Equal for the calls of one tool that one run has waiting."""
    return request.kind, request.task_id, request.session_id, request.text.partition("(")[0]


def _find_open(store: Store, ref: Request | int | str) -> Request:
    name = str(ref.id if isinstance(ref, Request) else ref).strip().removeprefix("#")
    request = (
        supervision.get_request(store, int(name)) if re.fullmatch(r"[0-9]{1,18}", name) else None
    )
    if request is None:
        ids = ", ".join(str(other.id) for other in supervision.open_requests(store)[:10])
        hint = f"The inbox has: {ids}." if ids else "The inbox is empty."
        raise InvalidInput(f"No request {one_line(name, 40)!r}. {hint}", code="not_found")
    if request.state == "withdrawn":
        raise Conflict(f"Request {request.id} no longer needs an answer: its task has moved on.")
    if request.state != "open":
        raise Conflict(
            f"Request {request.id} was already answered by {request.answered_by}: "
            f"{one_line(request.answer or '', 80)!r}."
        )
    return request


def _end_review(tx: Transaction, access: Access, record: Record, review: Request) -> None:
    supervision.use_answer(tx.store, review.id)
    if review.answer == YES:
        verdict = history.latest_verdict(tx.store, record.task)
        is_foreign = verdict and verdict.is_foreign and verdict.command == record.task.check
        if is_foreign and not access.is_remote:
            checks.accept(tx, access.engine.location, record.task)
        tx.set_status(record, Status(review.digest))
        return
    reason = re.sub(r"(?i)^no(: |$)", "", review.answer or "")  # As the panel's button words it.
    record = tx.note(record, limits.fitted(f"Review refused: {reason or 'no reason given'}"))
    # The task file can ask about a task that is paused, or that someone is still working on.
    if record.task.status == Status.IN_PROGRESS and not record.is_held:
        invariants.reopen(tx, record)
