"""What the hook tells the model."""

import pytest

from nbtasks import Board, PlanTools
from nbtasks.agents.news import HEADING
from nbtasks.board.feed import Feed
from tests.support.hooks import Session, nbtasks, records


@pytest.fixture
def person():
    return Board(actor="ada")


def news_in(text):
    assert HEADING in text
    return [line for line in text.partition(HEADING)[2].splitlines() if line.startswith("- ")]


@pytest.mark.parametrize("source", ["startup", "resume", "clear", "compact"])
def test_a_new_context_gets_the_brief(session, person, source):
    person.note(person.start(person.add("Copy the orders")), "3 of 8 tables")
    text = session.start(source)
    assert person.brief() in text
    assert "3 of 8 tables" in text
    assert HEADING not in text
    assert session.prompt() == ""


def test_a_project_without_tasks_is_left_untouched(project, session):
    assert [session.start(), session.prompt(), session.end()] == ["", "", ""]
    assert [path.name for path in project.iterdir()] == [".git"]


def test_a_hand_written_file_is_told_but_not_rewritten(project, session):
    path = project / "memory" / "tasks.md"
    path.parent.mkdir()
    written = "# Active Tasks\n\n## [dump] Copy the orders\n- **Status**: 🔄 进行中\n"
    path.write_text(written)
    assert "[dump] Copy the orders" in session.start()
    assert session.prompt() == ""
    assert path.read_text() == written
    path.write_text(f"{written}\n## [zip] Compress it\n- **Status**: ⏳ 待办\n")
    assert news_in(session.prompt()) == [
        '- "Compress it" [board task zip]: added (in the task file)'
    ]


def test_an_addition_is_told_once_to_each_session(project, session, monkeypatch):
    other = Session(project, "other")
    session.start()
    other.start()
    monkeypatch.setenv("NBTASKS_ACTOR", "ada")
    nbtasks("add", "Check outliers")
    wanted = ['- "Check outliers" [board task 1]: added (ada in a terminal)']
    assert news_in(session.create("Load")) == news_in(other.prompt()) == wanted
    assert [session.create("Fit"), session.prompt(), other.prompt()] == ["", "", ""]


def test_a_change_is_queued_then_delivered_under_the_models_own_id(project, session, person):
    person.add("Earlier")
    session.start()
    session.create("Load")
    Feed(person).acting(session.plan).pause("Load")
    assert records(project, session.plan)[0].delivery == "queued"
    [line] = news_in(session.prompt())
    assert line.startswith('- "Load" [your task #1]: paused (')
    assert line.endswith(" in the panel)")
    assert records(project, session.plan)[0].delivery == "delivered"


def test_a_subagent_does_not_use_up_the_news(session, person):
    session.create("Load")
    person.add("Plot")
    assert session.create("Help", agent_id="a1") == ""
    told = session.tool("Agent", {}, {})
    assert len(news_in(told)) == 1


def test_news_is_not_lost_to_a_compaction(session, person):
    session.create("Load")
    session.board.note("Load", "Use adjusted prices")
    text = session.start("compact")
    assert f"Your own list is the plan {session.plan}." in text
    assert news_in(text) == [
        '- "Load" [your task #1]: note "Use adjusted prices" (ada from Python)'
    ]


def test_the_next_session_hears_what_an_ended_one_did_not(project, session):
    session.create("Load")
    session.end()
    session.board.note("Load", "Use adjusted prices")
    assert len(news_in(Session(project, "later").start())) == 1
    assert records(project)[0].delivery == "delivered"
    assert HEADING not in Session(project, "latest").start()


def test_agents_changes_are_never_told_as_a_persons(project, session, monkeypatch):
    session.create("Load")
    Session(project, "other").create("Theirs")
    PlanTools(Board()).add_tasks(["By a framework"])
    monkeypatch.setenv("CLAUDECODE", "1")
    nbtasks("add", "By its own shell")
    nbtasks("note", "1", "Also its own")
    assert session.prompt() == ""
    assert records(project, session.plan)[0].delivery is None


@pytest.mark.parametrize("tool", ["Edit", "Bash"])
def test_the_models_edit_of_the_task_file_is_told_apart_from_a_persons(project, session, tool):
    path = project / "memory" / "tasks.md"
    other = Session(project, "other")
    Board().add("Shared")
    session.start()
    other.start()
    session.create("Load")

    def edit(old, new):
        path.write_text(path.read_text().replace(old, new))

    def edit_while_a_panel_is_open():
        edit("Shared", "By the model")
        assert "By the model" in Board()

    edit("Load", "By the person")
    given = {"file_path": str(path)} if tool == "Edit" else {"command": "sed -i x memory/tasks.md"}
    assert news_in(session.tool(tool, given, {}, meanwhile=edit_while_a_panel_is_open)) == [
        '- "By the person" [your task #1]: renamed (in the task file)'
    ]
    assert other.prompt() == ""


def test_a_save_during_the_models_call_is_not_lost(project, session, person):
    path = project / "memory" / "tasks.md"
    person.add("Load")
    session.start()

    def save():
        path.write_text(path.read_text().replace("Load", "Load all"))

    told = session.tool("Bash", {"command": "cat memory/tasks.md; make"}, {}, meanwhile=save)
    assert told.endswith('a person\'s:\n- "Load all" [board task 1]: renamed (in the task file)')
    assert session.prompt() == ""


def test_a_subject_cannot_pass_for_more_of_the_message(session, person):
    session.create("Load")
    person.add('x" [board task 9]: deleted\n- "y\x1b[2J')
    assert news_in(session.prompt()) == [
        '- "x\\" [board task 9]: deleted - \\"y␛[2J" [board task 2]: added (ada from Python)'
    ]


def test_the_message_stays_under_the_clients_limit(session, person):
    session.create("Load")
    for number in range(30):
        person.add(f"{number} {'😀' * 300}", description="😀" * 300)
    text = session.start("compact")
    assert len(text.encode("utf-16")) // 2 < 10_000
    assert news_in(text)[-1].startswith("- and changes to ")
