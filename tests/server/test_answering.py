"""Answering from elsewhere: the inbox's routes, what else they refuse, and the page on a phone."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbtasks import Board, InvalidInput, NbtasksError, PlanTools
from nbtasks.board.backup import backup, restore
from tests.server.test_serve import served
from tests.support.browser import chromium, new_page, serious_violations
from tests.support.needs import need_module
from tests.support.panel import Supervised, expect
from tests.support.processes import wait_for

TestClient = need_module("starlette.testclient").TestClient
create_app = need_module("nbtasks.server").create_app

BEARER = {"Authorization": "Bearer s3cret"}


@pytest.fixture
def board():
    board = Board()
    board.start(board.add("Clean up the staging database", budget=2))
    board.complete(board.add("Load prices"))
    call = 'run_sql(query="drop table prices")'
    Supervised(board).ask("approval", call, "Clean up the staging database")
    return board


def client_of(board, answer=True):
    app = create_app(board, token="s3cret", answer=answer)
    return TestClient(app, base_url="http://localhost", headers=BEARER)


def command(client, kind, **fields):
    message = {"rid": f"{kind} {fields}", "type": kind, "plan": "main", **fields}
    return client.post("/api/panel", json=message).json().get("error")


def test_two_who_answer_at_once_get_one_winner(board):
    client = client_of(board)
    (request,) = client.get("/api/inbox").json()
    assert (request["id"], request["kind"], request["task_id"]) == (1, "approval", "1")
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda n: client.post("/api/inbox/1", json={"text": n}), "abcdef"))
    assert sorted(reply.status_code for reply in replies) == [200, 409, 409, 409, 409, 409]
    assert client.get("/api/inbox").json() == []


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("9", '{"text": "yes"}', {}, 404),
        ("1", '{"text": ""}', {}, 400),
        ("1", '{"text": null}', {}, 400),
        ("1", "yes", {}, 400),
        ("1", json.dumps({"text": "y" * 9_000_000}), {}, 413),
        ("1", '{"text": "yes"}', {"Authorization": "Bearer wrong"}, 401),
        ("1", '{"text": "yes"}', {"Origin": "http://localhost:8888"}, 403),
        ("1", '{"text": "yes"}', {"Origin": "null"}, 403),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_answer_changes_nothing(board, path, body, headers, status):
    reply = client_of(board).post(f"/api/inbox/{path}", content=body, headers=headers)
    assert (reply.status_code, len(board.inbox())) == (status, 1)


def test_it_is_read_only_unless_a_person_asks_with_a_token(board, monkeypatch):
    client = client_of(board, answer=False)
    assert client.post("/api/inbox/1", json={"text": "yes"}).status_code == 405
    assert client.post("/api/panel", json={}).status_code == 405
    with pytest.raises(InvalidInput, match="token"):
        create_app(board, answer=True)
    monkeypatch.setenv("NBTASKS_ROLE", "agent")
    with pytest.raises(NbtasksError, match="Only a person"):
        client_of(Board())


def test_it_pauses_and_resumes_and_does_nothing_else(board):
    client, before = client_of(board), len(board.events)
    for kind in ("complete", "fail", "delete", "stop", "reopen", "start", "merge"):
        assert command(client, kind, task="1", seen="in_progress", request="1", text="no"), kind
    assert command(client, "add", text="More", parent=None)
    assert command(client, "edit", task="1", field="check", text="true")
    for kind, seen in (("reopen", "completed"), ("reopen", "paused"), ("pause", "completed")):
        assert command(client, kind, task="2", seen=seen)
    pause = json.dumps({"rid": "r", "type": "pause-all"})
    assert client.get("/api/panel", params={"q": pause}).status_code == 405
    assert len(board.events) == before
    assert not command(client, "pause", task="1", seen="in_progress")
    for kind in ("complete", "fail", "delete", "stop"):
        assert "can only answer" in command(client, kind, task="1", seen="paused")
    assert not command(client, "start", task="1", seen="paused")
    assert board.events.status.dropna().tolist()[-2:] == ["paused", "in_progress"]


def test_accepting_from_elsewhere_lets_no_check_run(tmp_path):
    Board().add("Prove", check="echo > ran")
    backup(Board(), tmp_path / "saved")
    copy = Board(tmp_path / "copy")
    restore(copy, tmp_path / "saved")
    for number in (1, 2):
        assert "review" in PlanTools(copy).update_task_status("Prove", "completed")
        assert client_of(copy).post(f"/api/inbox/{number}", json={"text": "yes"}).is_success
        assert copy["Prove"].status == "completed"
        copy.reopen("Prove")
    assert not (tmp_path / "copy" / "ran").exists()


@pytest.mark.slow
def test_a_token_that_was_given_is_not_printed(board):
    with served("--board", ".", "--answer", "--token", "s3cret") as url:
        assert url.endswith("/?token=TOKEN")


@pytest.mark.browser
def test_on_a_phone(board, tmp_path):
    phone = {"is_mobile": True, "has_touch": True, "permissions": ["notifications"]}
    with served("--board", ".", "--answer") as url, chromium() as browser:
        page = new_page(browser, 390, 800, **phone)
        page.add_init_script(
            "window.told = []; window.Notification = class { static permission = 'granted';"
            " static requestPermission = async () => 'granted';"
            " constructor(title, {body}) { told.push(body); } }"
        )
        page.goto(url)
        page.get_by_role("button", name="Approve").wait_for()
        assert "token" not in page.url
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert serious_violations(page, ".nbt") == []
        page.screenshot(path=tmp_path / "phone.png")
        page.reload()
        page.get_by_role("button", name="Approve").tap()
        wait_for(lambda: not board.inbox())
        for word, status in (("Pause", "paused"), ("Resume", "pending")):
            page.get_by_role(
                "button", name=f"{word} Clean up"
            ).click()  # Two quick taps count as one.
            wait_for(lambda status=status: board["1"].status == status)
        page.get_by_role("button", name="Notify me").tap()
        expect(page.get_by_role("button", name="Notify me")).to_have_attribute(
            "aria-pressed", "true"
        )
        Supervised(board).ask("question", "Which?", "Clean up the staging database")
        assert wait_for(lambda: page.evaluate("told")) == ["Question for task 1"]
        stranger = new_page(browser, 390, 800)
        assert stranger.goto(url.partition("?")[0]).status == 401
        expect(stranger.get_by_text("needs its token").first).to_be_visible()
        assert "staging" not in stranger.content()


@pytest.mark.browser
def test_a_tap_that_did_not_arrive_is_not_sent_later(board):
    with served("--board", ".", "--answer") as url, chromium() as browser:
        page = new_page(browser, 390, 800)
        page.clock.install()
        page.goto(url)
        page.context.set_offline(True)
        page.get_by_role("button", name="Approve").click()
        expect(page.get_by_text("will not be sent again")).to_be_visible()
        page.context.set_offline(False)
        page.clock.run_for(10_000)
        expect(page.get_by_text("This is the last state seen")).to_have_count(0)
        assert [request.kind for request in board.inbox()] == ["approval"]
        page.get_by_role("button", name="Refuse").click()
        wait_for(lambda: not board.inbox())


@pytest.mark.browser
def test_a_tap_whose_reply_stalls_is_not_said_to_be_undone(board):
    def stall(route):
        route.fetch() if '"answer"' in route.request.post_data else route.continue_()

    with served("--board", ".", "--answer") as url, chromium() as browser:
        page = new_page(browser, 390, 800)
        page.goto(url)
        page.route("**/api/panel", stall)
        page.get_by_role("button", name="Approve").click()
        expect(page.get_by_text("Your change may have arrived")).to_be_visible()
        expect(page.get_by_text("unless it shows as done")).to_be_visible(timeout=30_000)
        assert board.inbox() == []
        page.unroute_all(behavior="ignoreErrors")


@pytest.mark.browser
def test_a_phone_shows_the_pause_and_a_lost_server_wherever_it_is_scrolled(board):
    for number in range(12):
        board.add(f"Table {number}")
    board.pause_all()
    with chromium() as browser:
        page = new_page(browser, 390, 600)
        with served("--board", ".", "--answer") as url:
            page.goto(url)
            page.get_by_role("button", name="Shortcuts").scroll_into_view_if_needed()
            expect(page.get_by_role("button", name="Resume all")).to_be_in_viewport()
        page.evaluate("scrollTo(0, 0)")
        expect(page.get_by_text("This is the last state seen")).to_be_in_viewport()
