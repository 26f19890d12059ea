"""What an agent may not do, at every interface, and what it still may."""

import ast
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import nbtasks
from nbtasks import Board, PlanTools
from nbtasks.board.board import access_of, board_for
from nbtasks.core.errors import Conflict, InvalidInput, NbtasksWarning
from nbtasks.core.events import Role
from tests.support.history import rebuild
from tests.support.processes import wait_for


def as_agent(board, actor="bot"):
    return board_for(access_of(board)._replace(role=Role.AGENT, actor=actor))


def tools_of(board):
    return SimpleNamespace(**{tool.__name__: tool for tool in PlanTools(board).all_tools})


def events(board):
    return access_of(board).read(lambda store: store.events())


def refused(code, action, *arguments, **options):
    with pytest.raises(Conflict) as caught:
        action(*arguments, **options)
    assert caught.value.code == code
    return str(caught.value)


@pytest.fixture
def person():
    return Board(":memory:", actor="ada")


DECISIONS = {"pause": "paused", "fail": "failed", "delete": "deleted"}


@pytest.mark.parametrize("holds", [True, False])
@pytest.mark.parametrize("decision", DECISIONS)
def test_a_persons_decision_holds_however_often_the_tools_try(any_board, decision, holds):
    task, tools = any_board.add("a"), tools_of(any_board)
    if holds:
        tools.get_next_pending_task()
    getattr(any_board, decision)(task)
    for status in ("completed", "completed", "failed", "completed"):
        assert tools.update_task_status("a", status, "mine").startswith("Error: ")
        now = access_of(any_board).read(lambda store: store.get("1")).task
        assert (now.status, now.result) == (DECISIONS[decision], None)
        assert now.notes[-1].endswith(f"result ({status}): mine")
    assert len(now.notes) == 3
    assert tools.get_next_pending_task() is None


@pytest.mark.parametrize("decision", DECISIONS)
def test_no_method_lets_an_agent_undo_a_persons_decision(person, decision):
    task, agent = person.add("a"), as_agent(person)
    getattr(person, decision)(task)
    verbs = {"reopen", "complete", "fail", "delete"} - {decision}
    for verb in verbs | ({"add"} if decision == "delete" else {"start", "pause"} - {decision}):
        message = refused("persons_decision", getattr(agent, verb), "a")
        assert f"was {DECISIONS[decision]} by a person" in message
        assert "ask a person to reopen it" in message
    refused("persons_decision", agent.track("a").__enter__)
    refused("persons_decision", agent.launch, "a", "echo ran")
    assert agent.note("a", "why?").status == DECISIONS[decision]
    person.reopen(task)
    assert agent.complete(task).status == "completed"


@pytest.mark.parametrize("decision", DECISIONS)
def test_an_agent_may_undo_what_an_agent_did(person, decision):
    agent = as_agent(person)
    getattr(agent, decision)(person.add("a"))
    assert as_agent(person, "other").reopen("a").status == "pending"


def test_a_pause_in_the_task_file_holds(project, file):
    board = Board(project, language="en")
    board.add("a")
    status = next(line for line in file.entry("1").splitlines() if "Status" in line)
    file.edit(status, "- **Status**: paused")
    reply = PlanTools(board).update_task_status("a", "completed")
    assert "was paused in the task file" in reply
    assert board["a"].status == "paused"


def test_an_agent_completes_nothing_that_a_person_made_wait(any_board):
    any_board.add("Drop tables", blocked_by=any_board.add("Approve"))
    tools = tools_of(any_board)
    reply = tools.update_task_status("Drop tables", "completed", "dropped")
    assert reply == (
        "Error: Task 2 'Drop tables' cannot be completed yet: a person made it wait for "
        "1 'Approve'. That must be completed first. Your result is kept as a note."
    )
    assert any_board["2"].notes == ("Refused result (completed): dropped",)
    assert "a person said so" in tools.set_dependencies("Drop tables", [])
    refused("persons_blocker", as_agent(any_board).delete, "Approve")
    assert (any_board["2"].status, any_board["2"].blocked_by) == ("pending", ("1",))
    any_board.complete("Approve")
    assert tools.update_task_status("Drop tables", "completed").startswith("Task 'Drop tables' upd")


def test_each_blocker_belongs_to_whoever_added_it(person):
    agent = as_agent(person)
    for subject in ("hers", "its", "task"):
        person.add(subject)
    person.update("task", blocked_by="hers")
    agent.update("task", blocked_by=["its", "hers"])
    agent.update("task", blocked_by=["hers"])
    agent.update("task", blocked_by=["its", "hers"])
    refused("persons_blocker", agent.update, "task", blocked_by=["its"])
    refused("persons_blocker", agent.add, "task", blocked_by=[])
    person.update("task", blocked_by=None)
    agent.update("task", blocked_by="its")
    assert agent.complete("task").status == "completed"


@pytest.mark.parametrize("verb", ["complete", "fail"])
@pytest.mark.parametrize("holder", ["tools", "claim"])
def test_a_task_is_finished_by_whoever_holds_it(person, holder, verb):
    person.add("a")
    first, second = PlanTools(person), PlanTools(person)  # Under one name, which decides nothing.
    first.get_next_pending_task() if holder == "tools" else person.claim()
    assert "is held by another worker (ada)" in second.update_task_status("a", verb, "bogus")
    refused("held", getattr(as_agent(person, "ada"), verb), "a", "bogus")
    assert (person["a"].status, len(person["a"].notes)) == ("in_progress", 1)
    if holder == "tools":
        first.update_task_status("a", "completed", "real")
    else:
        person.complete("a", "real")
    assert person["a"].result == "real"


def test_a_late_agent_stays_late(person):
    person.add("a")
    first, second = PlanTools(person), PlanTools(person)
    first.get_next_pending_task()
    person.reopen("a")
    second.get_next_pending_task()
    second.update_task_status("a", "completed", "real")
    for _ in range(2):
        assert first.update_task_status("a", "completed", "stale").startswith("Error: ")
    assert person["a"].result == "real"


@pytest.mark.parametrize("who", ["agent", "person"])
def test_a_held_task_that_gains_a_blocker_is_handed_out_again_when_ready(any_board, who):
    tools = tools_of(any_board)
    tools.add_tasks(["Report", "Load"])
    tools.get_next_pending_task()
    before = len(events(any_board))
    if who == "agent":
        tools.set_dependencies("Report", ["Load"])
    else:
        any_board.update("Report", blocked_by="Load")
    assert (any_board["Report"].status, len(events(any_board))) == ("pending", before + 1)
    assert tools.get_next_pending_task()["name"] == "Load"
    tools.update_task_status("Load", "completed")
    assert tools.get_next_pending_task()["name"] == "Report"
    any_board.reopen("Load")
    assert tools.get_next_pending_task()["name"] == "Load"


def test_running_code_keeps_a_task_that_gains_a_blocker(person):
    with person.track("a") as work:
        person.update("a", blocked_by=person.add("b"))
        assert work.task.status == "in_progress"
    assert person["a"].status == "completed"


def test_an_agents_block_that_is_refused_lets_its_task_go(person):
    warning = pytest.warns(NbtasksWarning, match="a person made it wait")
    with warning, as_agent(person).track("a") as work:
        person.update("a", blocked_by=person.add("b"))
        work.result = 7
    assert (person["a"].status, person["a"].notes) == (
        "pending",
        ("Refused result (completed): 7",),
    )


def test_an_agents_job_does_not_complete_what_a_person_paused(project):
    board = Board(project)
    code = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"
    as_agent(board).launch("a", [sys.executable, "-c", code])
    try:
        refused("held", as_agent(board, "other").complete, "a")
        board.pause("a")
    finally:
        (project / "go").touch()
    wait_for(lambda: board["a"].jobs[0].state == "finished")
    assert board["a"].status == "paused"
    assert board["a"].notes[-1] == "Refused result (completed): Exit code 0"


@pytest.mark.parametrize(
    ("environment", "role", "actor"),
    [
        ({}, "person", "login"),
        ({"NBTASKS_ACTOR": "claude-code"}, "person", "claude-code"),
        ({"CLAUDECODE": "1"}, "agent", "claude-code"),
        ({"CLAUDECODE": "1", "NBTASKS_ACTOR": "ada"}, "agent", "ada"),
        ({"CLAUDECODE": "1", "NBTASKS_ROLE": "person"}, "person", "login"),
        ({"NBTASKS_ROLE": "agent"}, "agent", "login"),
    ],
)
def test_the_environment_gives_role_and_name(monkeypatch, environment, role, actor):
    for name, value in {"JUPYTERHUB_USER": "login", **environment}.items():
        monkeypatch.setenv(name, value)
    board = Board(":memory:")
    board.add("python")
    for interface in ("cli", "magic", "panel", "tools"):
        board_for(access_of(board).through(interface)).add(interface)
    assert [(event.role, event.actor) for event in events(board)][:4] == [
        (role, actor),
        (role, actor),
        ("person", actor),
        ("person", actor),
    ]
    assert events(board)[-1].role == "agent"


def test_an_unknown_role_is_refused(monkeypatch):
    monkeypatch.setenv("NBTASKS_ROLE", "robot")
    with pytest.raises(InvalidInput, match="NBTASKS_ROLE is 'robot'"):
        Board()


def test_a_board_keeps_its_role_in_another_process(project):
    copy = pickle.loads(pickle.dumps(as_agent(Board(project))))
    refused("people_only", copy.reset)


def test_the_command_line_obeys_the_gate(project, monkeypatch):
    board = Board(project)
    board.pause(board.add("a"))
    monkeypatch.setenv("NBTASKS_ROLE", "agent")
    for words, why in [
        (["done", "1", "ok"], "was paused by a person"),
        (["backup", "copy.jsonl"], None),
        (["restore", "copy.jsonl"], "Only a person may restore"),
    ]:
        done = subprocess.run([sys.executable, "-m", "nbtasks", *words], capture_output=True)
        assert (done.returncode != 0) == bool(why)
        assert (why or "") in done.stderr.decode()
    assert (board["a"].status, board["a"].notes) == ("paused", ("Refused result (completed): ok",))


def test_add_says_when_a_known_task_keeps_its_id(person):
    person.add("a")
    assert person.add("a", id=1).id == "1"
    with pytest.warns(NbtasksWarning, match="Task 1 'a' .* does not become '7'"):
        assert person.add("a", id=7).id == "1"


def test_events_rebuild_crashes_and_an_authors_own_fields(project, file):
    file.path.parent.mkdir()
    board = Board(project, language="en")
    board.add("a")
    entry = file.entry("1")
    file.edit(entry, f"{entry.rstrip()}\n- **Risk**: high\n\n")
    code = "from nbtasks import Board; Board().claim()"
    subprocess.run([sys.executable, "-c", code], check=True)
    board.update("a", subject="b")
    (record,) = rebuild(access_of(board).read(lambda s: s.events(annotations=True)))
    assert (record.crashes, record.former_subjects) == (1, ("a",))
    assert record.extras == (("Risk", "high"),)
    assert list(board.events.kind) == ["created", "status", "interrupted", "edited"]


def test_only_a_transaction_writes_tasks_and_events():
    """A restore loads whole records, after the gate has let its author do so."""
    root = Path(nbtasks.__file__).parent
    writers = {
        path.relative_to(root).as_posix()
        for path in root.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute)
        and node.attr in ("put", "append")
        and ast.unparse(node.value).endswith("store")
        and path.parent.name != "store"
    }
    assert writers - {"board/backup.py"} == {"board/transaction.py"}
