"""The board, with outside edits, against a model that is only a list of dicts."""

import re
import shutil
import tempfile

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from nbtasks import Board, NbtasksError
from tests.support.task_file import TaskFile

subjects = st.sampled_from(["a", "b", "c ✅", "## d", "戊", "f"])
picks = st.integers(0, 20)
WORDS = {
    "pending": "todo",
    "in_progress": "🔄",
    "paused": "暂停",
    "completed": "done",
    "failed": "❌",
}
VERBS = {"start": "in_progress", "pause": "paused", "reopen": "pending", "delete": "deleted"}


class BoardAgainstModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.board, self.file = Board(self.folder), TaskFile(self.folder)
        self.model, self.renderings, self.counter = [], [], 0

    def teardown(self):
        shutil.rmtree(self.folder)

    def live(self):
        return [task for task in self.model if task["status"] != "deleted"]

    def pick(self, number):
        return self.live()[number % len(self.live())]

    def new(self, subject):
        task = {"id": str(len(self.model) + 1), "subject": subject, "status": "pending"}
        self.model.append({**task, "notes": [], "blocked_by": ()})

    def wrote(self):
        assert self.file.read() == self.board.brief()
        assert self.file.is_under_cap()
        self.renderings.append(self.file.read())

    def unique(self, word):
        self.counter += 1
        return f"{word} {self.counter}."

    @rule(subject=subjects)
    def add(self, subject):
        self.board.add(subject)
        known = [task for task in self.model if task["subject"] == subject]
        if not known:
            self.new(subject)
        elif known[0]["status"] == "deleted":
            known[0]["status"] = "pending"
        self.wrote()

    @precondition(live)
    @rule(number=picks, verb=st.sampled_from([*VERBS, "complete", "fail"]))
    def set_status(self, number, verb):
        task = self.pick(number)
        getattr(Board(self.folder), verb)(task["id"])
        task["status"] = VERBS.get(verb) or verb.rstrip("e") + "ed"
        self.wrote()

    @precondition(live)
    @rule(number=picks, other=picks)
    def move(self, number, other):
        task, anchor = self.pick(number), self.pick(other)
        self.board.move(task["id"], before=anchor["id"])
        if task is not anchor:
            self.model.remove(task)
            self.model.insert(self.model.index(anchor), task)
        self.wrote()

    def waits_for(self, task_id, target):
        blockers = next(task["blocked_by"] for task in self.model if task["id"] == task_id)
        return task_id == target or any(self.waits_for(blocker, target) for blocker in blockers)

    @precondition(live)
    @rule(number=picks, other=picks)
    def block(self, number, other):
        task, blocker = self.pick(number), self.pick(other)["id"]
        try:
            self.board.update(task["id"], blocked_by=blocker)
        except NbtasksError:
            assert self.waits_for(blocker, task["id"])
        else:
            assert not self.waits_for(blocker, task["id"])
            task["blocked_by"] = (blocker,)
            self.wrote()

    def expected_next(self):
        done = {task["id"] for task in self.model if task["status"] in ("completed", "deleted")}
        ready = (t for t in self.model if t["status"] == "pending" and done >= set(t["blocked_by"]))
        return next(ready, None)

    @precondition(expected_next)
    @rule()
    def claim(self):
        task = self.expected_next()
        assert self.board.claim().id == task["id"]
        task["status"] = "in_progress"
        self.wrote()

    def shown(self, text, number):
        ids = re.findall(r"^## \[(\d+)\]", text, re.M)
        return next(task for task in self.model if task["id"] == ids[number % len(ids)])

    def has_blocks(self):
        return self.file.path.exists() and re.search(r"^## \[\d+\]", self.file.read(), re.M)

    def is_current(self):
        return self.has_blocks() and self.file.read() == self.board.brief()

    @precondition(is_current)
    @rule(number=picks, status=st.sampled_from([*WORDS, "deleted"]))
    def edit_status_or_remove(self, number, status):
        task = self.shown(self.file.read(), number)
        entry = self.file.entry(task["id"])
        edited = re.sub(r"(\*\*Status\*\*: ).*", rf"\1{WORDS.get(status)}", entry)
        self.file.edit(entry, "" if status == "deleted" else edited)
        task["status"] = status
        self.settle()

    def settle(self):
        """A write that changes nothing, so that the next editor starts from our rendering."""
        list(self.board)
        self.board.reset() if not self.live() else self.board.update(self.live()[0]["id"])
        self.wrote()

    @precondition(lambda self: self.renderings)
    @rule(age=picks, number=picks, then_write=st.booleans())
    def stale_editor_adds(self, age, number, then_write):
        text = self.renderings[age % len(self.renderings)]
        if re.search(r"^## \[\d+\]", text, re.M) and number % 2:
            task, note = self.shown(text, number), self.unique("note")
            entry = self.file.entry(task["id"], text)
            self.file.edit(entry, f"{entry.rstrip()}\n- Notes: {note}\n\n", text)
            task["notes"].append(note)
        else:
            self.new(subject := self.unique("typed"))
            self.file.save(f"{text}## {subject}\n")
        if then_write:
            self.settle()

    @precondition(lambda self: self.renderings)
    @rule(age=picks, kept=st.floats(0, 1))
    def an_old_or_half_saved_version_appears(self, age, kept):
        self.settle()
        whole = self.renderings[age % len(self.renderings)].encode()
        self.file.save(whole[: round(len(whole) * kept)])

    @invariant()
    def agrees(self):
        assert [
            {
                "id": t.id,
                "subject": t.subject,
                "status": t.status,
                "notes": list(t.notes),
                "blocked_by": t.blocked_by,
            }
            for t in self.board
        ] == self.live()
        expected = self.expected_next()
        assert (task.id if (task := self.board.next()) else None) == (expected and expected["id"])


TestBoardAgainstModel = BoardAgainstModel.TestCase
TestBoardAgainstModel.settings = settings(max_examples=40, stateful_step_count=40)
