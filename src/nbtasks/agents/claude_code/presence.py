"""Whether a session is working, waiting or idle: its row, and its permission requests."""

from nbtasks.agents.claude_code.payloads import AFTER_A_TOOL, TURN_ENDS, Payload
from nbtasks.agents.claude_code.session import Dialog, Session
from nbtasks.board import limits
from nbtasks.board.claims import holders
from nbtasks.board.roles import CLAUDE_CODE
from nbtasks.board.store import requests, sessions
from nbtasks.board.transaction import Transaction
from nbtasks.core.text import one_line, storable
from nbtasks.core.tool_values import Fields, as_list, as_object, first_text

_LONGEST_PROMPT = 200


def track_state(
    tx: Transaction, session: Session, payload: Payload, site: str, client: str | None
) -> None:
    event, fields, now = payload.event, payload.fields, tx.now.timestamp()
    known = sessions.get(tx.store, session.id)
    row = known or sessions.SessionRow(
        session.id, CLAUDE_CODE, site, None, None, "idle", None, now, now
    )
    row = row._replace(plan=next(iter(session.plans), None), holder=client or row.holder)
    if payload.is_typed_prompt:
        prompt = storable((first_text(fields, "prompt") or "")[: 2 * _LONGEST_PROMPT])
        row = row._replace(prompt=one_line(prompt, _LONGEST_PROMPT))
    if row != known:
        sessions.put(tx.store, row)
        tx.saves += 1
    if event == "PermissionRequest":
        if not session.job:  # A job has no terminal, so the client refuses by itself.
            _open_dialog(tx, session, payload)
    elif event == "SessionEnd":
        set_state(tx, session, "ended")
    elif event in TURN_ENDS or (event == "SessionStart" and fields.get("source") != "compact"):
        set_state(tx, session, "idle")
    elif event == "UserPromptSubmit":
        set_state(tx, session, "working")
    elif payload.tool:
        has_run = event in AFTER_A_TOOL
        caller = (payload.tool, payload.agent_id)
        answered = [d for d in session.dialogs if has_run and (d.tool, d.agent_id) == caller]
        close_dialogs(tx, session, answered[:1])
        if not session.dialogs:
            set_state(tx, session, "working")


def is_in_state(tx: Transaction, session: Session, state: sessions.State) -> bool:
    row = sessions.get(tx.store, session.id)
    return row is not None and row.state == state


def set_state(tx: Transaction, session: Session, state: sessions.State) -> None:
    if state != "waiting":
        close_dialogs(tx, session, session.dialogs)
    if state == "ended":
        session.drop_queued_news()
    row = sessions.get(tx.store, session.id)
    if row and row.state != state:
        sessions.put(tx.store, row._replace(state=state, active_at=tx.now.timestamp()))
        tx.saves += 1


def close_dialogs(tx: Transaction, session: Session, dialogs: list[Dialog]) -> None:
    for dialog in dialogs:
        request = requests.get(tx.store, dialog.request_id)
        if request and request.state == "open":
            tx.close_request(request, None)
        session.to_log.append({"type": "wait", "since": dialog.since})
    session.dialogs = [dialog for dialog in session.dialogs if dialog not in dialogs]


def end_killed_sessions(tx: Transaction) -> None:
    """End the sessions whose process died without `SessionEnd`."""
    for row in sessions.live(tx.store):
        if row.agent == CLAUDE_CODE and row.holder and not holders.is_alive(tx.store, row.holder):
            session = Session(tx, row.id)
            set_state(tx, session, "ended")
            session.save()


def _open_dialog(tx: Transaction, session: Session, payload: Payload) -> None:
    tool = first_text(payload.fields, "tool_name") or "a tool"
    text, options = _dialog_wording(tool, as_object(payload.fields.get("tool_input")))
    task_id = next((record.task.id for record in reversed(session.current_tasks())), None)
    text = limits.fitted(storable(text), 4_000)
    key = f"{session.id} {payload.agent_id} {text}"
    request = tx.ask(task_id, "permission", text, options, key=key, session_id=session.id)
    if all(dialog.request_id != request.id for dialog in session.dialogs):
        session.dialogs.append(Dialog(request.id, tool, payload.agent_id, tx.now.timestamp()))
    set_state(tx, session, "waiting")


def _dialog_wording(tool: str, given: Fields) -> tuple[str, list[str]]:
    if tool == "AskUserQuestion" and (asked := [*map(as_object, as_list(given.get("questions")))]):
        choices = as_list(asked[0].get("options")) if len(asked) == 1 else []
        labels = (first_text(as_object(choice), "label") for choice in choices)
        text = "\n".join(first_text(question, "question") or "" for question in asked)
        return f"Claude Code asks: {text}", [one_line(storable(x), 200) for x in labels if x]
    detail = first_text(given, "command", "file_path", "notebook_path", "url", "plan")
    return f"Claude Code asks to use {tool}: {detail or given}", []
