"""The panel as a person sees it, and the Python end of its protocol."""

import itertools
import json
import time

from nbtasks.board.board import access_of
from nbtasks.board.ledger import ledger_of
from nbtasks.board.store import supervision, usage
from nbtasks.board.store.usage import Totals
from tests.support.needs import need_module

# A cell that blocks its kernel until the test creates the file `go`.
BLOCK = "while not os.path.exists('go'): time.sleep(0.02)"

HOSTILE = (
    "<img src=x onerror=window.pwned=1></script><script>window.pwned=1</script><!-- "
    "[a](javascript:window.pwned=1) \x1b[31m\x1b]0;title\x07 $1 and $2 \u202e"
)
HOSTILE_AS_SHOWN = HOSTILE.replace("\x1b", "␛").replace("\x07", "␇").replace("\u202e", "\ufffd")

_ids = itertools.count()


def expect(locator):
    return need_module("playwright.sync_api").expect(locator)


def ask(responder, kind, **fields):
    return json.loads(responder.respond({"rid": f"r{next(_ids)}", "type": kind, **fields}))


def add_all(board, *subjects):
    return [board.add(subject) for subject in subjects]


def statuses(board):
    return {task.subject: task.status for task in board}


def hook_events(session, subject, description, task_id="1"):
    """The creation of one task, as hooks report it."""
    call = {
        "session_id": session,
        "tool_name": "TaskCreate",
        "tool_use_id": f"call-{task_id}",
        "tool_input": {"subject": subject, "description": description},
    }
    result = {"tool_response": {"task": {"id": task_id, "subject": subject}}}
    return [
        {**call, "hook_event_name": "PreToolUse"},
        {**call, "hook_event_name": "PostToolUse", **result},
    ]


class Supervised:
    """Leaves on a board what agents do: requests and usage."""

    def __init__(self, board):
        self.board, self._access = board, access_of(board).through("tools")

    def ask(self, kind, text, subject=None, options=(), key=None):
        task_id = subject and self.board[subject].id
        return self._access.write(lambda tx: tx.ask(task_id, kind, text, tuple(options), key=key))

    def answer_to(self, request_id):
        return self._access.read(lambda store: supervision.get_request(store, request_id)).answer

    def open_session(self, prompt):
        now = time.time()
        row = supervision.StoredSession(
            "session-1", "claude-code", "here", None, None, "working", prompt, now, now
        )
        self._access.engine.maintain(lambda store: supervision.put_session(store, row))

    def spend(self, subject, calls, tokens=None, cost=None, activity=None):
        counts = [None] * 4 if tokens is None else [tokens, 0, 0, 0]
        totals = Totals(calls, 0, *counts, cost, activity, time.time())
        task_id = self.board[subject].id if subject else ""
        ledger = ledger_of(self._access.engine)
        ledger.add(task_id, "session-1", totals)
        ledger.flush()
        self._access.engine.maintain(lambda store: usage.charge_task(store, task_id, cost or 0))


class Panel:
    def __init__(self, within, index=0):
        self.root = within.locator(".nbt").nth(index)
        self.root.wait_for()
        self.page = self.root.page
        self.subjects = self.root.locator("[data-handle]")
        self.details = self.root.get_by_role("region", name="Details")
        self.needs = self.root.get_by_role("region", name="Needs you")
        self.scroller = self.root.locator(".nbt-rows")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def box(self, name):
        return self.root.get_by_role("textbox", name=name, exact=True)

    def row(self, subject):
        handle = self.page.get_by_role("button", name=subject, exact=True)
        return self.root.locator(".nbt-item").filter(has=handle)

    def add(self, subject):
        self.box("Add a task").fill(subject)
        self.box("Add a task").press("Enter")

    def act(self, verb, subject):
        self.row(subject).hover()
        self.button(f"{verb} {subject}").click()

    def search(self, text):
        self.root.get_by_role("searchbox").fill(text)

    def shows(self, *subjects):
        expect(self.subjects).to_have_text(list(subjects))

    def says(self, text):
        expect(self.root).to_contain_text(text)

    def has_status(self, subject, word):
        expect(self.row(subject).locator(".nbt-status")).to_have_text(word)

    def is_inert(self):
        active = self.root.locator("img, script, a, iframe, mjx-container")
        return active.count() == 0 and self.page.evaluate("window.pwned") is None

    def fits(self, width):
        """Whether nothing sticks out, spills from its box or scrolls sideways at this width."""
        return self.root.evaluate(
            """(root, width) => {
                root.style.width = `${width}px`;
                const edge = root.getBoundingClientRect().right + 1;
                const controls = [...root.querySelectorAll("button, input, select")];
                const areas = [root, ...root.querySelectorAll(".nbt-rows, .nbt-pane-body")];
                const hasText = (e) => [...e.childNodes].some((n) => n.nodeType === Node.TEXT_NODE);
                const spills = (e) => getComputedStyle(e).overflowX === "visible" && e.clientWidth;
                const texts = [...root.querySelectorAll("*")].filter(hasText).filter(spills);
                return controls.every((e) => e.getBoundingClientRect().right <= edge)
                    && [...areas, ...texts].every((e) => e.scrollWidth <= e.clientWidth + 1);
            }""",
            width,
        )
