"""What a board's panel is sent and may ask, with no browser."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.testclient import TestClient

from nbtasks import Board, NbtasksError, PlanTools
from nbtasks.cli.main import main
from nbtasks.core.text import dollars
from nbtasks.panel.protocol import dumps
from nbtasks.panel.view import Responder, table_of, view_of
from nbtasks.server import create_app
from tests.support.panel import add_all, ask, statuses

PAGE = {"view": "list", "plan": None, "status": None, "search": "", "offset": 0}


def responder_of(board):
    return Responder(view_of(board, writable=True))


def subjects(page):
    return [row["subject"] for row in page["rows"]]


def filled(size, board=None):
    board = board or Board(":memory:")
    PlanTools(board).add_tasks([f"{board.plan} {n}" for n in range(size)])
    return board


def test_a_frame_does_not_grow_with_the_board_or_its_texts():
    small, large = (len(dumps(responder_of(filled(n)).frame())) for n in (101, 3_000))
    assert large - small < 20

    board = Board(":memory:")
    board.add("Load", description="d" * 500_000)
    board.complete("Load", "r" * 500_000)
    assert len(dumps(responder_of(board).frame())) < 1_500


def test_an_items_row_has_the_time_of_the_run_that_gave_its_result(board):
    def rest(item):
        time.sleep(0.1 if version == "a" else 0)
        return item

    for version in "aba":
        frame = board.map(rest, [1], version=version)
        [row] = view_of(board).frame().page.rows
        shown = (row.finished - row.started - row.idle) / 1000
        assert shown == pytest.approx(frame.active_time[0].total_seconds(), abs=1e-4)
    assert shown >= 0.1


def test_sync_sends_a_frame_only_if_the_view_is_behind(board):
    responder = responder_of(board)
    version = responder.frame().version
    assert "frame" not in ask(responder, "sync", version=version)
    board.add("Load")
    assert subjects(ask(responder, "sync", version=version)["frame"]["page"]) == ["Load"]


def test_pages_run_through_all_plans_with_our_own_first(project):
    for plan, size in [("alpha", 130), ("zeta", 60), ("beta", 25)]:
        filled(size, Board(project, plan=plan))
    responder = responder_of(Board(project, plan="zeta"))
    for search, keep in [("", lambda _: True), ("A 1", lambda subject: "1" in subject)]:
        pages = [
            ask(responder, "page", **{**PAGE, "search": search, "offset": offset})["value"]
            for offset in (0, 100, 200)
        ]
        sizes = [("zeta", 60), ("alpha", 130), ("beta", 25)]
        everything = [f"{plan} {n}" for plan, size in sizes for n in range(size)]
        ids = {task.subject: task.id for plan, _ in sizes for task in Board(project, plan=plan)}
        wanted = [subject for subject in everything if keep(f"{ids[subject]} {subject}")]
        assert [subject for page in pages for subject in subjects(page)] == wanted
        assert {page["total"] for page in pages} == {len(wanted)}
        assert [row["subject"] for row in pages[0]["following"]] == [wanted[100]]


def test_a_repeated_command_is_carried_out_once(board):
    add_all(board, "Load", "Fit")
    responder = responder_of(board)
    move = {"rid": "a-1", "type": "move", "plan": "main", "task": "2", "before": "1"}
    first = json.loads(responder.respond(move))
    board.move("Fit")
    again = json.loads(responder.respond(move))
    assert first["value"] == again["value"]
    assert subjects(again["frame"]["page"]) == ["Load", "Fit"]


def test_a_click_is_the_persons_even_on_an_agents_board(board, monkeypatch):
    monkeypatch.setenv("NBTASKS_ACTOR", "ada")
    board.add("Load")
    responder = responder_of(board)
    ask(responder, "delete", plan="main", task="1", seen="pending")
    ask(responder, "undelete", plan="main", task="1")
    history = ask(responder, "task", task="1")["value"]["history"]
    assert [(step["what"], step["actor"], step["via"]) for step in history] == [
        ("Reopened", "ada", "panel"),
        ("Deleted", "ada", "panel"),
        ("Added", "agent", "python"),
    ]


@pytest.mark.parametrize(
    ("kind", "fields", "cause"),
    [
        ("launch", {"text": "touch x"}, "No request has the type 'launch'"),
        ("__class__", {}, "No request has the type"),
        ("add", {"plan": "main", "text": 5}, "Expected `str`, got `int` - at `$.text`"),
        ("add", {"plan": "main", "text": "  "}, "subject is empty"),
        ("add", {"plan": "a\nb", "text": "x"}, "plain text on one line"),
        ("pause", {"plan": "main", "task": "1"}, "at `$.seen`"),
        ("pause", {"plan": "main", "task": "1", "seen": "failed"}, "has changed"),
        ("pause", {"plan": "main", "task": "9", "seen": "pending"}, "No task"),
        ("edit", {"plan": "main", "task": "1", "field": "status", "text": "x"}, "at `$.field`"),
        ("page", {**PAGE, "offset": -1}, "at `$.offset`"),
        ("page", {**PAGE, "offset": True}, "at `$.offset`"),
        ("page", {**PAGE, "status": "deleted"}, "at `$.status`"),
        ("page", {**PAGE, "search": "x" * 2_000}, "length <= 1000 - at `$.search`"),
    ],
)
def test_a_bad_request_gets_one_line_and_changes_nothing(board, kind, fields, cause):
    task = board.add("Load")
    error = ask(responder_of(board), kind, **fields)["error"]
    assert cause in error
    assert "\n" not in error
    assert list(board) == [task]


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)
VALID = {**PAGE, "rid": "r", "plan": "main", "task": "1", "seen": "pending", "text": "x"}
VALID |= {"field": "owner", "before": None, "version": ""}


@given(
    st.sampled_from(["sync", "page", "task", "add", "edit", "note", "move", "pause", "undelete"]),
    st.dictionaries(st.sampled_from(sorted(VALID)), JUNK, max_size=3),
)
def test_junk_in_any_field_is_answered_in_our_own_words(kind, junk):
    answer = json.loads(responder_of(filled(2)).respond({**VALID, "type": kind, **junk}))
    assert "Error:" not in answer.get("error", "")


def test_the_dashboard_only_reads(board):
    board.add("Load")
    dashboard = TestClient(create_app(PlanTools(board)), base_url="http://localhost")
    delete = {"rid": "1", "type": "delete", "plan": "main", "task": "1", "seen": "pending"}
    for query in (json.dumps(delete), "", "[", "[" * 20_000, "null"):
        assert "Reload the page" in dashboard.get("/api/panel", params={"q": query}).json()["error"]
    assert statuses(board) == {"Load": "pending"}


def test_only_boards_and_logs_can_be_shown():
    with pytest.raises(NbtasksError, match="This list cannot be shown"):
        view_of(["Load"])


def test_the_timeline_has_each_state_and_the_active_time_of_the_frame(board):
    task = board.add("Load")
    for verb in (board.start, board.pause, board.start):
        verb(task)
    board.update(task, subject="Load prices")
    board.complete(task)
    page = ask(responder_of(board), "page", **{**PAGE, "view": "timeline"})["value"]
    steps, spans = page["rows"][0]["timeline"].values()
    assert [(step["state"], step.get("subject")) for step in steps] == [
        *((state, "Load") for state in ("pending", "in_progress", "paused", "in_progress")),
        ("in_progress", None),
        ("completed", None),
    ]
    assert [span["outcome"] for span in spans] == ["paused", "completed"]
    active = pytest.approx(board.tasks.active_time[0].total_seconds() * 1000, abs=0.01)
    assert steps[-1]["activeTime"] == active
    assert sum(span["end"] - span["start"] for span in spans) == active


def test_the_selection_has_the_tasks_cost_and_tokens(supervised):
    board = supervised.board
    selection = responder_of(board).view.selection("", board["Load"].id)
    assert (selection.cost_usd[0], selection.n_tool_calls[0]) == (0.25, 4)
    assert selection.input_tokens[0] + selection.output_tokens[0] == 9_000
    assert selection.equals(board.tasks.query("subject == 'Load'").reset_index(drop=True))


def test_the_terminal_shows_the_same_spend_and_progress(supervised, capsys):
    for verb in (["list"], ["show", "Model"]):
        assert main([*verb, "--board", supervised.board.location]) == 0
    printed = capsys.readouterr().out
    assert "Model  (1 of 3 subtasks done; cost ≥ $1.25; budget $5.00)" in printed
    assert "≥ $1.25 with its subtasks" in printed


@pytest.mark.parametrize(
    ("amount", "how", "text"),
    [
        (1.006, {}, "$1.01"),
        (1.006, {"is_floor": True}, "≥ $1.00"),
        (0.29, {"is_floor": True}, "≥ $0.29"),
        (0.004, {}, "<$0.01"),
        (0, {}, "$0.00"),
        (0.001, {"exact": True}, "$0.001"),
        (1000, {"exact": True}, "$1,000.00"),
    ],
)
def test_dollars(amount, how, text):
    assert dollars(amount, **how) == text


def test_spend_and_progress_roll_up_and_a_partial_sum_is_a_floor(supervised):
    supervised.open_session("Fix the login")
    frame = responder_of(supervised.board).frame()
    rows = {row.subject: row for row in frame.page.rows}
    model = rows["Model"]
    assert (model.subtasks, model.usage.calls, model.usage.floor) == ((1, 3), 18, True)
    assert model.usage.cost == pytest.approx(1.255)
    assert not rows["Fit"].usage.floor
    assert (rows["Publish"].usage.tokens, rows["Publish"].usage.cost) == (1_200, None)
    assert (frame.plans[0].usage.calls, frame.outside.usage.cost) == (21, 0.02)
    text = " ".join(table_of(frame).text().split())
    for part in (
        'Needs you (approval 1, task 5): run_sql(query="drop table prices")',
        "Outside any task: 1 call, $0.02",
        "claude-code is working: “Fix the login” 22 calls, ≥ $1.27",
        "Model 1/3 18 ≥ $1.25 (budget $5.00)",
        "? Waiting └ Tune",
        "usage unknown",
        "3 1,200 tokens",
    ):
        assert part in text


def test_a_long_request_is_marked_as_cut_and_can_be_had_whole(supervised):
    request = supervised.ask("approval", "x" * 30_000)
    responder = responder_of(supervised.board)
    assert responder.frame().needs[-1].clipped
    assert ask(responder, "need", request=str(request.id))["value"]["text"] == request.text
    answer = {"rid": "1", "type": "answer", "request": str(request.id), "text": "yes"}
    assert "error" in json.loads(Responder(view_of(supervised.board)).respond(answer))
    assert supervised.board.inbox()[-1].id == request.id


def test_a_tree_keeps_its_order_across_pages_and_folds():
    board = filled(3)
    for n in range(120):
        board.add(f"Part {n}", parent="1")
    responder = responder_of(board)
    second = ask(responder, "page", **{**PAGE, "offset": 100})["value"]
    assert subjects(second) == [*(f"Part {n}" for n in range(99, 120)), "main 1", "main 2"]
    assert [row.get("depth", 0) for row in second["rows"]] == [1] * 21 + [0, 0]
    folded = ask(responder, "page", **PAGE, folded=["1"])["value"]
    assert (subjects(folded), folded["total"]) == (["main 0", "main 1", "main 2"], 3)


def test_the_table_names_the_plans_that_it_leaves_out(project):
    board = filled(101, Board(project))
    filled(2, Board(project, plan="etl"))
    footnote = table_of(responder_of(board).frame()).footnote
    assert footnote.startswith("And 3 more. They are in main (1), etl (2). As of ")


def test_waiting_for_a_person_is_not_working_time(supervised):
    board = supervised.board
    board.answer(2, "EUR")
    page = ask(responder_of(board), "page", **{**PAGE, "view": "timeline"})["value"]
    *_, asked, answered = page["rows"][3]["timeline"]["steps"]
    assert (asked["state"], answered["state"]) == ("waiting", "in_progress")
    assert answered["activeTime"] == asked["activeTime"]
