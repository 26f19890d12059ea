import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from nbtasks import Board, PlanTools
from nbtasks.agents.news import HEADING
from nbtasks.board.feed import Feed


def agent(name="agent-1"):
    tools = PlanTools(Board(actor=name)).all_tools
    return SimpleNamespace(**{tool.__name__: tool for tool in tools})


@pytest.fixture
def tools():
    tools = agent()
    tools.add_tasks(["Load", "Fit", "Plot"])
    return tools


@pytest.fixture
def person():
    return Board(actor="ada")


def test_a_task_waits_for_its_dependencies_and_gets_their_results(tools):
    assert tools.set_dependencies("Load", '["Plot"]') == "Task 'Load' waits for 'Plot'."
    tools.set_dependencies("Fit", ["Load"])
    assert tools.get_next_pending_task()["name"] == "Plot"
    assert agent("other").get_next_pending_task() is None
    assert tools.list_all_tasks()[0] == '- Load: pending (Result: None) [waits for "Plot"]'
    tools.update_task_status("Plot", "completed", "plot.png")
    assert tools.get_next_pending_task()["inputs"] == {"Plot": "plot.png"}
    tools.update_task_status("Load", "failed", "No file")
    assert (
        tools.list_all_tasks()[1] == '- Fit: pending (Result: None) [cannot start: "Load" failed]'
    )
    assert tools.set_dependencies("Fit", []) == "Task 'Fit' waits for nothing."
    assert tools.get_next_pending_task()["name"] == "Fit"


def test_bad_arguments_come_back_as_text(tools):
    tools.set_dependencies("Fit", ["Load"])
    assert "dependency cycle" in tools.set_dependencies("Load", ["Fit"])
    assert tools.set_dependencies("Fit", ["Lood"]) == (
        "Error: Task 'Lood' not found. Closest: 'Load'."
    )
    assert tools.add_note("Fit", None) == "Error: The note is empty. Give it some text."
    assert tools.attach_job("Fit", "make", pid="soon").startswith("Error: The process id must be")
    assert tools.attach_job("Fit", None).startswith("Error: The command must be text")


def test_a_successor_gets_the_notes_and_jobs_and_no_command_is_run(project, person):
    first = agent()
    first.add_tasks(["Load"])
    first.get_next_pending_task()
    assert first.add_note("Load", "3 of 8 tables") == "Note added to 'Load'."
    assert first.attach_job("Load", "touch ran", pid=str(os.getpid())) == "Job attached to 'Load'."
    del first
    task = agent("successor").get_next_pending_task()
    assert task["notes"] == ["3 of 8 tables"]
    assert [(job["command"], job["state"]) for job in task["jobs"]] == [("touch ran", "running")]
    assert not (project / "ran").exists()


def test_a_persons_edits_are_reported_once(tools, person, monkeypatch):
    monkeypatch.setenv("CLAUDECODE", "1")  # As in a JupyterLab that Claude Code started.
    tools.get_next_pending_task()
    Feed(person).acting("main").pause("Load")
    person.note("Load", 'Use "adjusted"\nprices')
    person.add("Report", blocked_by="Plot")
    assert tools.add_note("Fit", "Later").splitlines() == [
        "Note added to 'Fit'.",
        HEADING,
        '- "Load": paused; note "Use \\"adjusted\\"\\nprices" (in the panel, ada from Python)',
        '- "Report": added; waits for "Plot" (ada from Python)',
    ]
    assert tools.add_note("Fit", "Again") == "Note added to 'Fit'."


def test_news_rides_on_every_kind_of_reply_but_none(tools, person):
    person.delete("Plot")
    assert tools.list_all_tasks()[-1] == f'{HEADING}\n- "Plot": deleted (ada from Python)'
    person.pause("Fit")
    assert '"Fit": paused' in tools.get_next_pending_task()["changes"]
    person.pause("Load")
    assert tools.get_next_pending_task() is None
    assert '"Load": paused' in tools.add_tasks([])


def test_the_work_of_agents_and_programs_is_not_a_persons_edit(tools, person):
    other = agent("other")
    other.add_tasks(["More"])
    other.update_task_status(other.get_next_pending_task()["name"], "completed")
    person.complete(person.claim(), "Fitted")
    with person.track("Clean up") as work:
        work.note("Half way")
    Board(plan="elsewhere").add("Unrelated")
    assert tools.add_tasks([]) == "Added 0 new tasks."


def test_a_note_on_a_task_whose_program_died_is_a_persons(tools, person):
    script = "import nbtasks; nbtasks.Board(actor='ada').claim()"
    subprocess.run([sys.executable, "-c", script], check=True)
    person.note("Load", "Try the mirror")
    assert tools.add_tasks([]).endswith('- "Load": note "Try the mirror" (ada from Python)')


def test_a_flood_of_edits_is_counted_past_the_room(tools):
    board = Board(":memory:")
    add_tasks = PlanTools(board).all_tools[0]
    for number in range(300):
        board.add(f"A rather long subject, number {number}")
    *lines, last = add_tasks([]).splitlines()[2:]
    assert len("".join(lines)) <= 6000
    assert last == f"- and changes to {300 - len(lines)} more: list all tasks to see them"


def test_what_a_person_writes_arrives_whole(tools, person):
    names = ("Load", "Fit")
    notes = {name: f"Use this:\n    SELECT {name}\n" + "and so on " * 900 + "end" for name in names}
    for name, note in notes.items():
        person.note(name, note)
    reply = tools.add_tasks([])
    assert all(json.dumps(note) in reply for note in notes.values())
    for number in range(12):
        person.note("Load", str(number))
    assert tools.get_next_pending_task()["notes"][0] == notes["Load"]
