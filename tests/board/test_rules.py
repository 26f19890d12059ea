"""What every store must do."""

import doctest
from datetime import UTC, datetime

import pytest

import nbtasks.board.board
from nbtasks import NbtasksError, Status, TaskNotFound
from nbtasks.board.board import access_of, board_for
from nbtasks.board.bulk_add import Listed, add_listed
from nbtasks.board.feed import Feed
from tests.support.history import fold


@pytest.fixture
def board(any_board):
    return any_board


def order(board):
    return "".join(task.subject for task in board)


def test_docstring_examples():
    failed, tried = doctest.testmod(nbtasks.board.board)
    assert (failed, tried > 0) == (0, True)


def test_a_task_from_start_to_finish(board):
    before = datetime.now(UTC)
    task = board.add("Load prices", description="From the vendor", owner="etl")
    assert (task.id, task.status, task.plan, task.attempts) == ("1", "pending", "main", 0)
    assert board.start(task).status == Status.IN_PROGRESS
    assert board.note("1", "half way").notes == ("half way",)
    done = board.complete("Load prices", {"rows": 250})
    assert (done.status, done.result, done.attempts) == ("completed", "{'rows': 250}", 1)
    assert before <= done.created_at <= done.started_at <= done.finished_at == done.updated_at
    assert board[1] == done
    with pytest.raises(AttributeError):
        done.subject = "changed"


def test_adding_again_updates_only_the_fields_given(board):
    board.add("a", description="old", owner="me")
    board.add("b")
    board.complete("a")
    again = board.add("a", description="new")
    assert (again.id, again.status, again.description, again.owner) == (
        "1",
        "completed",
        "new",
        "me",
    )
    assert order(board) == "ab"


def test_deleted_tasks_are_off_every_list_and_can_come_back(board):
    task = board.add("a")
    assert board.delete(task).status == "deleted"
    assert (list(board), len(board), task in board, board.next()) == ([], 0, False, None)
    with pytest.raises(TaskNotFound, match="was deleted"):
        board[task]
    assert board.add("b").id == "2"
    assert board.add("a")[:3] == ("1", "a", "pending")
    board.delete("a")
    assert board.reopen("a").status == "pending"


def test_repeats_make_no_event(board):
    def cell():
        board.add("a", description="d")
        board.note("a", "n")
        board.complete("a", "r")
        board.move("a")

    cell()
    cell()
    assert list(board.events["kind"]) == ["created", "note", "status"]


def test_an_id_is_tried_before_a_subject(board):
    board.add("2")
    board.add("other")
    assert board["2"].subject == "other"
    assert board.add("2").id == "1"


def test_ids_of_ones_own(board):
    assert board.add("a", id="2").id == "2"
    assert board.add("b", id="nightly-dump").id == "nightly-dump"
    assert board.add("c", id="20260301").id == "20260301"
    assert board.add("d").id == "3"
    with pytest.raises(NbtasksError, match="id is taken by task 2 'a'"):
        board.add("e", id="2")


def test_plans_share_ids_but_not_subjects(board):
    other = board_for(access_of(board)._replace(plan="other"))
    assert (board.add("a").id, other.add("a").id) == ("1", "2")
    assert ("2" in board, [task.id for task in other]) == (False, ["2"])
    assert board.complete("2").plan == "other"
    with pytest.raises(TaskNotFound, match="is in plan 'other'"):
        board["2"]


def test_an_unknown_task_names_the_nearest(board):
    board.add("Fetch price")
    with pytest.raises(KeyError) as caught:
        board.complete("Fetch prise")
    assert str(caught.value) == "No task 'Fetch prise' in plan 'main'. Closest: 1 'Fetch price'."


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda b: b.add(" \n"), "subject is empty"),
        (lambda b: b.add(None), "must be text"),
        (lambda b: b.add("x" * 2001), "limit is 2,000"),
        (lambda b: b.add("x", id="a]b"), "brackets"),
        (lambda b: b.add("x", blocked_by=["nope"]), "No task 'nope'"),
        (lambda b: b.note("a", "x" * 1_000_001), "limit is 1,000,000"),
        (lambda b: b.complete("a", "x" * 1_000_001), "limit is 1,000,000"),
        (lambda b: b.update("a", subject="b"), "already has that subject"),
        (lambda b: b.update("a", blocked_by="a"), "cycle: 1 → 1"),
        (lambda b: b.update("a", blocked_by="c"), "cycle: 1 → 3 → 2 → 1"),
        (lambda b: b.add("a", blocked_by=["b"]), "cycle"),
        (lambda b: b.start(1.5), "not by float"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(board, call, cause):
    board.add("c", blocked_by=board.add("b", blocked_by=board.add("a")))
    before = list(board)
    with pytest.raises(NbtasksError, match=cause):
        call(board)
    assert list(board) == before


@pytest.mark.parametrize("text", ["'); DROP TABLE x; --", "100% ?", "中文\n第二行", "界" * 2000])
def test_text_is_stored_as_given(board, text):
    board.add(text, description=text)
    assert board[text].description == text


def test_text_that_no_database_takes_is_mended(board):
    assert board.add("a\0b\ud800").subject == "a\ufffdb\ufffd"
    assert "a\0b\ud800" in board


def test_update_clears_with_none(board):
    board.add("b", description="d", owner="o", blocked_by=board.add("a"))
    task = board.update("b", description=None, blocked_by=None)
    assert (task.description, task.owner, task.blocked_by) == (None, "o", ())


def test_next_waits_for_blockers(board):
    board.add("a")
    board.add("b", blocked_by="a")
    board.add("c", blocked_by="b")
    board.move("a")
    assert board.next().subject == "a"
    board.fail("a", "boom")
    assert board.next() is None
    stranded = Feed(board).read(lambda store: store.stranded(None))
    assert {id_: task.id for id_, task in stranded.items()} == {"2": "1", "3": "1"}
    board.delete("a")
    assert board.next().subject == "b"
    board.reopen("a")
    assert board.next().subject == "a"
    board.complete("a")
    board.pause("b")
    assert board.next() is None


def test_moving_into_one_gap_never_runs_out_of_room(board):
    for subject in "abcd":
        board.add(subject)
    for _ in range(35):
        board.move("c", before="b")
        assert order(board) == "acbd"
        board.move("b", before="c")
    board.move("d", before="a")
    assert order(board) == "dabc"


def test_reset_starts_afresh_and_keeps_history(board):
    board.complete(board.add("a"), "r")
    board.delete(board.add("b"))
    board.reset()
    assert [(task.status, task.result) for task in board] == [("pending", None)]
    assert "r" in list(board.events["detail"].dropna())


def test_a_list_given_again_respects_what_a_person_did(board):
    items = [Listed(subject) for subject in "abca"]
    assert len(add_listed(access_of(board), items)) == 3
    board.delete("a")
    board.update("b", subject="B")
    board.complete("c")
    assert add_listed(access_of(board), items) == []
    assert [task[1:3] for task in board] == [("B", "pending"), ("c", "completed")]


def test_the_state_is_the_fold_of_the_events(board):
    board.add("b", blocked_by=board.add("a"))
    board.fail(board.claim(), "boom")
    board.reopen("a")
    board.attach("a", command="make", host="elsewhere")
    board.update("b", subject="B", owner="o")
    assert list(fold(Feed(board).events()).values()) == list(board)


def test_frames_have_the_same_types_when_empty(board):
    empty = (board.tasks.dtypes, board.events.dtypes)
    board.complete(board.start(board.add("a")), "r")
    assert board.tasks.dtypes.equals(empty[0])
    assert board.events.dtypes.equals(empty[1])
    row = board.tasks.iloc[0]
    assert (row.plan, row.task_id, row.status, row.result) == ("main", "1", "completed", "r")
    assert row.active_time == row.finished_at - row.started_at
    assert list(board.events.previous_status[1:]) == ["pending", "in_progress"]


def test_a_click_on_what_has_since_changed_is_refused(board):
    feed, task = Feed(board), board.add("a")
    board.complete(task)
    with pytest.raises(NbtasksError, match="it is completed now"):
        feed.acting("main", seen=(task.id, "pending")).pause(task)
    feed.acting("main", seen=(task.id, "completed")).delete(task)
    assert feed.undelete(task.id).status == "completed"


def test_pages_search_and_versions(board):
    feed = Feed(board)
    start = feed.version()
    add_listed(access_of(board), [Listed(f"Größe {n}%") for n in range(30)])
    board.complete("2")
    records, total = feed.page("main", statuses=["pending"], offset=1, limit=2)
    assert ([record.task.id for record in records], total) == (["3", "4"], 29)
    assert feed.page(None, search="GRÖSSE 9%")[1] == 3
    now = feed.wait(start, 30)
    assert start != now == feed.wait(now, 0.01)
    feed.close()
