"""The board, changed by people, agents and editors, against a model made of plain dicts."""

import re
import shutil
import tempfile

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from nbtasks import Board, NbtasksError
from nbtasks.board.board import access_of, board_for
from nbtasks.core.errors import Conflict
from nbtasks.core.events import Role
from tests.support.history import rebuild
from tests.support.task_file import TaskFile

subjects = st.sampled_from(["a", "b", "c ✅", "## d", "戊", "f"])
roles = st.sampled_from([Role.PERSON, Role.AGENT])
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
        self.status_by, self.blocked_by_person, self.held = {}, {}, set()

    def teardown(self):
        shutil.rmtree(self.folder)

    def live(self):
        return [task for task in self.model if task["status"] != "deleted"]

    def pick(self, number):
        return self.live()[number % len(self.live())]

    def new(self, subject):
        task = {"id": str(len(self.model) + 1), "subject": subject, "status": "pending"}
        self.model.append({**task, "notes": [], "blocked_by": ()})

    def acting_as(self, role):
        return board_for(access_of(self.board)._replace(role=role, actor=str(role)))

    def change_status(self, task, status, role):
        if task["status"] != status:
            task["status"], self.status_by[task["id"]] = status, role
            self.held.discard(task["id"])
        elif role == Role.PERSON:
            self.status_by[task["id"]] = role

    def is_persons_blocker(self, task):
        return self.blocked_by_person.get(task["id"]) and self.blocker_of(task)

    def blocker_of(self, task):
        return next((other for other in self.live() if other["id"] in task["blocked_by"]), None)

    def rule_against(self, task, status):
        """The code of the rule that keeps an agent from giving the task this status."""
        is_stopped = task["status"] in ("paused", "failed", "deleted")
        blocker = self.is_persons_blocker(task)
        waiters = (t for t in self.live() if t["status"] not in ("completed", "failed"))
        if status == task["status"]:
            return None
        if is_stopped and self.status_by[task["id"]] != Role.AGENT:
            return "persons_decision"
        if task["status"] == "completed":
            by = self.status_by[task["id"]]
            if by == Role.PERSON or (by == Role.FILE and status == "failed"):
                return "persons_decision"
        if task["id"] in self.held:
            return "held"
        if status == "completed" and blocker and blocker["status"] != "completed":
            return "waiting"
        if status == "deleted" and task["status"] != "completed":
            return any(self.is_persons_blocker(t) is task for t in waiters) and "persons_blocker"
        return None

    def is_refused(self, code, action, *arguments, **options):
        if not code:
            action(*arguments, **options)
            return False
        with pytest.raises(Conflict) as caught:
            action(*arguments, **options)
        assert caught.value.code == code
        return True

    def wrote(self):
        assert self.file.read() == self.board.brief()
        assert self.file.is_under_cap()
        self.renderings.append(self.file.read())

    def unique(self, word):
        self.counter += 1
        return f"{word} {self.counter}."

    @rule(subject=subjects, role=roles)
    def add(self, subject, role):
        known = next((task for task in self.model if task["subject"] == subject), None)
        returns = known and known["status"] == "deleted"
        code = returns and role == Role.AGENT and self.rule_against(known, "pending")
        if self.is_refused(code, self.acting_as(role).add, subject):
            return
        if not known:
            self.new(subject)
        elif returns:
            self.change_status(known, "pending", role)
        self.wrote()

    @precondition(live)
    @rule(number=picks, verb=st.sampled_from([*VERBS, "complete", "fail"]), role=roles)
    def set_status(self, number, verb, role):
        task, status = self.pick(number), VERBS.get(verb) or verb.rstrip("e") + "ed"
        code = role == Role.AGENT and self.rule_against(task, status)
        if not self.is_refused(code, getattr(self.acting_as(role), verb), task["id"]):
            self.change_status(task, status, role)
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
    @rule(number=picks, other=picks, role=roles)
    def block(self, number, other, role):
        task, blocker = self.pick(number), self.pick(other)["id"]
        is_new = task["blocked_by"] != (blocker,)
        is_forbidden = role == Role.AGENT and is_new and self.is_persons_blocker(task)
        try:
            self.acting_as(role).update(task["id"], blocked_by=blocker)
        except Conflict:
            assert is_forbidden
        except NbtasksError:
            assert self.waits_for(blocker, task["id"])
        else:
            assert not self.waits_for(blocker, task["id"])
            assert not is_forbidden
            if is_new or role == Role.PERSON:
                self.blocked_by_person[task["id"]] = role == Role.PERSON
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
        self.change_status(task, "in_progress", Role.PERSON)
        self.held.add(task["id"])
        self.wrote()

    def shown(self, text, number):
        ids = re.findall(r"^## \[(\d+)\]", text, re.M)
        return next(task for task in self.model if task["id"] == ids[number % len(ids)])

    def has_blocks(self):
        return self.file.path.exists() and re.search(r"^## \[\d+\]", self.file.read(), re.M)

    def is_current(self):
        return self.has_blocks() and self.file.read() == self.board.brief()

    @precondition(is_current)
    @rule(number=picks, status=st.sampled_from([*WORDS, "deleted"]), agrees=st.booleans())
    def edit_status_or_remove(self, number, status, agrees):
        task = self.shown(self.file.read(), number)
        entry = self.file.entry(task["id"])
        edited = re.sub(r"(\*\*Status\*\*: ).*", rf"\1{WORDS.get(status)}", entry)
        self.file.edit(entry, "" if status == "deleted" else edited)
        if status == "deleted":
            self.answer_about(task, agrees)
        if status != "deleted" or agrees:
            self.change_status(task, status, Role.PERSON if status == "deleted" else Role.FILE)
        self.settle()

    def answer_about(self, task, agrees):
        self.agrees()
        [request] = [request for request in self.board.inbox() if request.task_id == task["id"]]
        self.board.answer(request, "yes" if agrees else "no")

    @precondition(is_current)
    @rule(number=picks, agrees=st.booleans())
    def add_a_note_and_take_it_back(self, number, agrees):
        task, note = self.shown(text := self.file.read(), number), self.unique("note")
        entry = self.file.entry(task["id"])
        self.file.edit(entry, f"{entry.rstrip()}\n- Notes: {note}\n\n")
        task["notes"].append(note)
        self.agrees()
        self.file.save(f"{text}\n")  # Unedited, so it changes nothing.
        self.agrees()
        self.file.edit(entry, f"{entry.rstrip()}\n- Notes: {note}\n\n\n", text)
        self.agrees()
        self.file.edit(entry, f"{entry}\n", text)
        self.answer_about(task, agrees)
        task["notes"] = task["notes"][: -1 if agrees else None]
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
            self.file.save(f"{text}## [{self.model[-1]['id']}] {subject}\n")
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

    @invariant()
    def questions_hold_up_nothing_and_never_pile_up(self):
        ids = [request.task_id for request in self.board.inbox()]
        assert len(ids) == len(set(ids))
        assert not any(task.waiting for task in self.board)

    @invariant()
    def events_rebuild_every_task_and_the_order(self):
        events, records = access_of(self.board).read(
            lambda store: (store.events(annotations=True), store.all_records())
        )
        current_state = {"position": 0.0, "token": None, "holder": None, "day": None}
        records = [record._replace(task=record.task._replace(holder=None)) for record in records]
        assert rebuild(events) == [record._replace(**current_state) for record in records]
        roles_of_doors = {("file", "file"), ("python", "person"), ("python", "agent")}
        assert {(e.via, e.role) for e in events} <= {*roles_of_doors, ("python", "program")}


TestBoardAgainstModel = BoardAgainstModel.TestCase
TestBoardAgainstModel.settings = settings(max_examples=40, stateful_step_count=40)
