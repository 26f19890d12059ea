"""A task's conversation, Pause all, and approvals, with a real client and a scripted model."""

import json

import pytest

from nbtasks import Board, PlanTools
from nbtasks.logs.reading import snapshot
from nbtasks.panel.view import Responder, table_of, view_of
from tests.support.browser import serious_violations, wait_until
from tests.support.model_server import PRICES, ModelServer
from tests.support.needs import need_module
from tests.support.panel import HOSTILE, HOSTILE_AS_SHOWN, Supervised, ask, expect

# A loop of a user's own, which calls `before(n)` ahead of each request.
AGENT = """
def agent(url, prompt, before=lambda n: None):
    import itertools, openai
    said = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": prompt}]
    with openai.OpenAI(base_url=url, api_key="dummy") as client:
        for n in itertools.count():
            before(n)
            reply = client.chat.completions.create(model="scripted-1", messages=said)
            said.append(message := reply.choices[0].message)
            if not message.tool_calls:
                return
            said.append({"role": "tool", "tool_call_id": f"c{n}-0", "content": f"{n} rows"})
"""


def steps(count):
    return [("run_sql", {"query": f"select {n}"}) for n in range(count)]


@pytest.fixture
def work(board):
    """Do a task with so many tool calls."""
    need_module("openai")
    names = {}
    exec(AGENT, names)

    def run(subject, prompt, calls):
        with ModelServer(steps(calls)) as server, board.track(subject):
            names["agent"](server.url, prompt)

    return run


def conversation(responder, task="1", **part):
    answer = ask(responder, "taskLog", task=task, **{"earlier": 100, **part})["value"]
    lines = [
        f"{e['message']['role']}: {e['message']['text']}"
        if "message" in e
        else f"{e['call']['tool']} → {e.get('result')}"
        for e in answer["entries"]
    ]
    return lines, answer


def test_it_covers_all_attempts_in_order_and_no_other_task(board, work):
    work("Sales", "Why did sales fall?", 1)
    work("Costs", "And costs?", 0)
    work("Sales", "Look again", 0)
    responder = Responder(view_of(board))
    lines, answer = conversation(responder)
    assert lines == [
        *("system: Be brief", "user: Why did sales fall?", "run_sql → 0 rows"),
        *("assistant: Finished", "system: Be brief", "user: Look again", "assistant: Finished"),
    ]
    call = answer["entries"][2]
    whole = ask(responder, "call", session=call["session"], call=call["call"]["id"])["value"]
    assert whole == {"input": [["query", "select 0"]], "output": "0 rows"}

    last, part = conversation(responder, earlier=2)
    assert (last, part["hasEarlier"]) == (lines[-2:], True)
    assert conversation(responder, since=part["entries"][0]["at"], earlier=3)[0] == lines[-5:]


def test_a_prompt_shows_before_its_first_reply(board):
    openai, responder, seen = need_module("openai"), Responder(view_of(board)), []

    def look(*_):
        wait_until(lambda: ask(responder, "task", task="1")["value"]["sessions"])
        seen.extend(conversation(responder)[0])

    with ModelServer(edit=look) as server, board.track("Sales"):
        client = openai.OpenAI(base_url=server.url, api_key="dummy", max_retries=0)
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Why?"}])
    assert seen == ["user: Why?"]


def test_only_the_logs_that_are_shown_are_read(board, work, project, monkeypatch):
    for subject in ("Sales", "Costs", "Sales", "Sales", "Sales"):
        work(subject, "Go", 0)
    opened, read = [], snapshot.read_files
    monkeypatch.setattr(snapshot, "read_files", lambda *a: opened.extend(a[0]) or read(*a))
    responder = Responder(view_of(board))
    for _ in range(2):
        assert len(conversation(responder, earlier=3)[0]) == 3
    assert len(opened) == 2  # The latest, and the one that shows that there is more.

    for path in project.glob(".nbtasks/logs/*.jsonl"):
        path.unlink()
    lines, answer = conversation(responder)
    assert (lines, "was removed" in answer["warning"]) == ([], True)


@pytest.mark.parametrize(
    ("text", "call", "long"),
    [
        ('run(sql="a\\n  \\"b\\"", n=5)', "run(sql=…, n=5)", [["sql", 'a\n  "b"']]),
        (
            'run(sql="\\u001b[8m\\n", o={"a": "x\\ny"})',
            'run(sql=…, o={"a": "x\\ny"})',
            [["sql", "␛[8m\n"]],
        ),
        (f"wipe(ids={[*range(40)]}, n=5)", "wipe(ids=…, n=5)", [["ids", str([*range(40)])]]),
        ('run(sql="short")', 'run(sql="short")', None),
        ('run(sql="a\\nb") and drop(x=1)', 'run(sql="a\\nb") and drop(x=1)', None),
    ],
)
def test_an_approval_shows_code_as_lines_and_loses_nothing(board, text, call, long):
    Supervised(board).ask("approval", text)
    need = ask(Responder(view_of(board)), "need", request="1")["value"]
    assert (need["text"], need.get("longArguments")) == (call, long)


def test_a_permission_comes_first_since_it_expires(board):
    for kind in ("question", "permission", "approval"):
        Supervised(board).ask(kind, kind)
    needs = Responder(view_of(board)).frame().needs
    assert [need.kind for need in needs] == ["permission", "question", "approval"]


def test_a_long_argument_is_cut_in_the_frame_and_whole_on_request(board):
    code = "x = 1\n" * 5_000
    Supervised(board).ask("approval", f"run(code={json.dumps(code)}, also={json.dumps(code)})")
    responder = Responder(view_of(board))
    assert responder.frame().needs[0].clipped
    assert "run(code=…, also=…) code = x = 1" in table_of(responder.frame()).text()
    whole = ask(responder, "need", request="1")["value"]
    assert (whole["longArguments"], "clipped" in whole) == ([["code", code], ["also", code]], False)


def test_a_refused_result_leaves_the_row_once_one_is_accepted(project):
    board = Board(project)
    board.add("Fit", check="test -e fixed")
    board.note("Fit", "Use logs")
    tools = PlanTools(board)
    tools.get_next_pending_task()
    tools.update_task_status("Fit", "completed", "R² 0.2")
    assert "R² 0.2" in view_of(board).frame().page.rows[0].note
    (project / "fixed").touch()
    tools.update_task_status("Fit", "completed", "R² 0.9")
    [row] = view_of(board).frame().page.rows
    assert (row.result, row.note) == ("R² 0.9", "Use logs")


def test_only_a_writable_panel_pauses_all_and_every_view_says_so(board):
    watcher, panel = Responder(view_of(board)), Responder(view_of(board, writable=True))
    assert "error" in ask(watcher, "pause-all")
    assert ask(panel, "pause-all")["frame"]["isAllPaused"]
    assert "All agents are paused" in table_of(watcher.frame()).text()
    ask(panel, "resume-all")
    assert not watcher.frame().is_all_paused


@pytest.mark.browser
def test_it_follows_its_end_while_the_cell_runs_until_one_scrolls_up(lab, show, project):
    need_module("openai")
    (project / "prices.json").write_text(json.dumps(PRICES))
    lab.value(f"os.environ['NBTASKS_PRICES'] = {str(project / 'prices.json')!r}\n{AGENT}")
    with ModelServer(steps(130)) as server:
        panel = show(
            "def gate(n):\n"
            "    while n in (3, 110, 120) and not any(map(os.path.exists, (str(n), 'go'))):\n"
            "        time.sleep(0.02)\n"
            "board = Board(); display(board)\n"
            f"with board.track('Sales'): agent({server.url!r}, {HOSTILE!r}, gate)",
            wait=False,
        )
        log = panel.details.get_by_role("log", name="Conversation")
        panel.button("Sales").click()
        expect(log).to_contain_text(HOSTILE_AS_SHOWN)
        expect(log).to_contain_text("→ 1 rows")
        expect(panel.row("Sales")).to_contain_text("$0.02")
        assert panel.is_inert()

        panel.button("Pause all").click()
        panel.says("All agents are paused")
        panel.says("Claude Code ends its turn")
        expect(panel.row("Sales")).to_contain_text("All paused")
        expect(panel.row("Sales").locator(".nbt-time")).to_have_text("")
        assert serious_violations(lab.page, ".nbt") == []
        (project / "3").touch()
        panel.button("Resume all").click()

        def is_in_sight(text):
            inner, outer = log.get_by_text(text, exact=True).bounding_box(), log.bounding_box()
            return outer["y"] <= inner["y"] <= outer["y"] + outer["height"]

        wait_until(lambda: is_in_sight("→ 108 rows"))
        expect(log).not_to_contain_text("Be brief")
        log.evaluate("area => area.scrollTo(0, 0)")
        panel.button("Show earlier").click()
        expect(log).to_contain_text("Be brief")
        assert is_in_sight("→ 11 rows")
        (project / "110").touch()
        expect(log).to_contain_text("→ 118 rows")
        assert is_in_sight("→ 11 rows")
        panel.button("Latest").click()
        (project / "120").touch()
        wait_until(lambda: is_in_sight("Finished"))
        panel.has_status("Sales", "Completed")
        log.get_by_role("button", name="select 129").click()
        wait_until(lambda: is_in_sight("129 rows"))
        assert panel.fits(360)
    lab.value("del os.environ['NBTASKS_PRICES']")


@pytest.mark.browser
def test_a_typed_yes_approves_and_always_is_a_button(show, board):
    agents = Supervised(board)
    agents.ask("approval", 'run_sql(query="select 1\\nfrom sales")')
    panel = show()
    assert panel.needs.locator("pre").all_inner_texts() == [
        "run_sql(query=…)",
        "select 1\nfrom sales",
    ]
    panel.box("Yes, or a reason to refuse").fill("Yes")
    panel.box("Yes, or a reason to refuse").press("Enter")
    expect(panel.needs).to_have_count(0)
    agents.ask("approval", "train()")
    panel.button("Always for this run").click()
    expect(panel.needs).to_have_count(0)
    assert [agents.answer_to(number) for number in (1, 2)] == ["yes", "always"]
