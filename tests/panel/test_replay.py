"""Logs in the panel, the report and the dashboard."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from nbtasks import NbtasksError, read_logs
from nbtasks.core.errors import NbtasksWarning
from nbtasks.panel.html_report import write_report
from nbtasks.samples import write_logs
from tests.support.browser import (
    bare_environment,
    free_port,
    new_page,
    serious_violations,
    serving,
)
from tests.support.logs_builder import Session, codex_rollout, orchard
from tests.support.needs import need_module
from tests.support.panel import HOSTILE, HOSTILE_AS_SHOWN, Panel, add_all, expect, hook_events

pytestmark = pytest.mark.browser

RUN_A = "Sample: discount codes, run A"
MODEL, CART, CHECKOUT = (
    "Add the discount code model",
    "Apply discounts to the cart total",
    "Validate codes at checkout",
)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return write_logs(tmp_path_factory.mktemp("samples"))


@pytest.fixture
def report(browser, project):
    """Write a report and open it. It may make no request and log no error."""
    trouble = []
    with new_page(browser, offline=True) as page:
        page.on("request", lambda r: "report.html" in r.url or trouble.append(r.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error.message))

        def run(source, text=False):
            write_report(source, project / "report.html", text=text)
            page.goto((project / "report.html").as_uri())
            return Panel(page)

        yield run
    assert trouble == []


def test_a_selected_task_shows_its_calls_and_reaches_the_next_cell(lab, show, samples):
    panel = show(f"import nbtasks; panel = TaskPanel(nbtasks.read_logs({str(samples)!r})); panel")
    panel.search("validate run a")
    panel.button(RUN_A).click()
    panel.button(CART).click()
    expect(panel.details).to_contain_text("pytest")
    expect(panel.box("Add a task")).to_have_count(0)
    printed = lab.value("print(panel.session[:8], panel.selected, *panel.selection.subject)")
    assert printed == f"sample-a 2 {CART}"
    panel.root.get_by_role("slider").press("Home")  # The kernel works out this state.
    panel.shows("Outside any task")
    panel.button("Go to the end").click()

    panel.root.get_by_role("combobox", name="Group by").select_option("prompt")
    first = panel.subjects.first
    first.click()
    assert lab.value("print(*panel.selection.text)") == first.inner_text()
    panel.button("All sessions").click()
    expect(panel.root.get_by_role("searchbox")).to_have_value("validate run a")
    assert lab.value("len(panel.selection)") == "0"


def test_follow_tails_a_session_that_is_still_running(lab, show, samples, project):
    sessions = read_logs(samples).sessions.set_index("title")
    lines = Path(sessions.loc[RUN_A, "path"]).read_bytes()
    (project / "logs").mkdir()
    growing = project / "logs" / Path(sessions.loc[RUN_A, "path"]).name
    cut = lines.index(b"Write tests for code")  # In the middle of a line.
    growing.write_bytes(lines[:cut])
    panel = show("import nbtasks; (followed := TaskPanel(nbtasks.read_logs('logs'), follow=True))")
    panel.has_status(CHECKOUT, "In progress")
    with growing.open("ab") as file:
        file.write(lines[cut:])
    panel.has_status(CHECKOUT, "Completed")
    panel.button(CHECKOUT).click()
    shutil.copy(sessions.loc["Sample: a flaky test", "path"], project / "logs")
    panel.button("All sessions").wait_for()
    printed = lab.value("print(len(followed.logs.sessions), *followed.selection.subject)")
    assert printed == f"2 {CHECKOUT}"
    panel.button("All sessions").click()
    panel.shows("Sample: a flaky test", RUN_A)
    panel.button(RUN_A).click()
    panel.button(CHECKOUT).wait_for()
    growing.unlink()
    panel.says("It may have been removed. This is the last state seen.")
    expect(panel.root.locator(".nbt-pulse")).not_to_have_text("Live")


def test_the_figures_are_those_of_the_frames(report, samples):
    logs = read_logs(samples).session("sample-a")
    panel = report(logs)
    for task in logs.tasks[logs.tasks.n_tool_calls > 0].itertuples():
        panel.button(task.subject).click()
        for text in (
            f"Cost${task.cost_usd:.2f}",
            f"Cache reads{task.cache_read_tokens:,}",
            f"Tool calls ({task.n_tool_calls})",
            *task.files,
        ):
            expect(panel.details).to_contain_text(text)
        assert panel.details.locator(".nbt-part em").count() == task.n_tool_errors
    outside = logs.usage[logs.usage.task_id.isna()].cost_usd.sum()
    expect(panel.row("Outside any task")).to_contain_text(f"${outside:.2f}")
    panel.says(f"tokens · ${logs.sessions.cost_usd[0]:.2f}")
    expect(panel.row(CART)).to_contain_text("done after failing test")
    assert "4 errors" in panel.row(CART).get_by_role("img").get_attribute("aria-label")
    expect(panel.row(CHECKOUT).locator(".nbt-sublane")).to_contain_text("Write tests for code")


def test_a_session_with_an_unpriced_reply_shows_a_floor(report):
    mixed = orchard("mixed")
    mixed.reply()["message"]["model"] = "home-made-7b"
    mixed.records[0]["message"]["content"] = "Mixed models"
    panel = report(read_logs([mixed.records, orchard("whole").records]))
    expect(panel.row("Mixed models")).to_contain_text("≥ $0.03")  # $0.0387, rounded down.
    expect(panel.row("Tidy the orchard")).not_to_contain_text("≥")
    panel.button("Mixed models").click()
    panel.says("tokens · ≥ $0.03")


def test_the_scrubber_shows_the_list_as_it_stood(report, samples):
    logs = read_logs(samples).session("sample-a")
    panel = report(logs)
    slider = panel.root.get_by_role("slider")
    slider.press("Home")
    panel.shows("Outside any task")
    events = logs.events
    moments = events.timestamp[events.status.astype(str) != events.previous_status.astype(str)]
    assert moments.nunique() > 10
    for moment in moments.unique():
        slider.press("ArrowRight")
        then = logs.as_of(moment).tasks
        rows = panel.root.locator(".nbt-item:not([data-status=outside])")
        expect(rows.locator("[data-handle]")).to_have_text(list(then.subject))
        words = [status.replace("_", " ").capitalize() for status in then.status]
        expect(rows.locator(".nbt-status")).to_have_text(words)
    slider.press("Home")
    panel.button("Replay").click()
    panel.button(MODEL).wait_for()


def test_a_session_with_no_tasks_has_a_bar_per_prompt_and_says_why(report, samples):
    logs = read_logs(samples).session("sample-prompts")
    panel = report(logs)
    panel.shows(*logs.prompts.text)
    panel.says("CLAUDE_CODE_ENABLE_TODO_TOOLS=1")
    assert panel.fits(400)
    expect(panel.root.locator(".nbt-track i")).to_have_count(len(logs.prompts))
    expect(panel.button("Board")).to_have_count(0)  # A prompt has no status.


def test_sessions_name_their_agent_when_there_are_several(report):
    panel = report(read_logs([orchard().records, codex_rollout()]))
    for order in (["claude-code", "codex"], ["codex", "claude-code"]):
        panel.button("Agent").click()
        expect(panel.root.locator(".nbt-session [data-cell=agent]")).to_have_text(order)
    assert panel.fits(400)
    panel = report(read_logs([orchard().records, orchard("s2").records]))
    panel.button("Project").wait_for()
    expect(panel.button("Agent")).to_have_count(0)


def test_the_overview_leads_to_sessions_and_the_address_keeps_the_place(report, samples):
    logs = read_logs(samples)
    panel, sessions = report(logs), logs.sessions
    page = panel.page
    started = panel.root.locator(".nbt-session [data-cell=start]").first
    assert started.evaluate("e => e.scrollWidth <= e.clientWidth")
    panel.button("Cost").press("Enter")
    panel.shows(*sessions.sort_values("cost_usd", ascending=False).title)
    panel.root.get_by_role("button", name="Done with a test failing").click()
    panel.shows(RUN_A)
    panel.button(RUN_A).click()
    expect(panel.details).to_contain_text(CART)
    assert "session=sample-a" in page.url
    assert "task=2" in page.url
    page.reload()
    expect(panel.details).to_contain_text(CART)
    expect(panel.details).to_contain_text("Export it with --text")
    page.go_back()
    panel.shows(RUN_A)
    page.go_back()
    panel.root.get_by_role("toolbar").locator("[tabindex='0']").press("Home")
    page.keyboard.press("Enter")
    first_day = logs.usage[logs.usage.timestamp.dt.date == logs.usage.timestamp.min().date()]
    expect(panel.subjects).to_have_count(first_day.session_id.nunique())


def test_a_search_opens_at_its_hit_and_all_text_stays_text(report, project):
    session = Session("pump")
    session.prompt("Fix the pump")
    session.reply({"type": "text", "text": f"The valve is stuck. {HOSTILE}"})
    for _ in range(40):
        session.bash()
    given = {"file_path": "pump.py", "old_string": "shut (1)", "new_string": HOSTILE}
    session.call("Edit", given, HOSTILE)
    panel = report(read_logs([session.save(project), orchard().save(project)]), text=True)
    panel.search("SHUT (1")
    panel.shows("Fix the pump")
    panel.button("Fix the pump").click()
    expect(panel.details.locator("[data-sign='-'] mark")).to_be_in_viewport()
    expect(panel.details.locator("[data-sign='+']")).to_contain_text(HOSTILE_AS_SHOWN)
    expect(panel.details).to_contain_text(f"The valve is stuck. {HOSTILE_AS_SHOWN}")
    assert panel.is_inert()
    assert panel.fits(400)
    assert serious_violations(panel.page, "body") == []


def test_a_refusal_opens_at_its_reason(report, samples):
    panel = report(read_logs(samples), text=True)
    panel.page.get_by_text("Refused calls").click()
    panel.button("Sample: backfill currencies").click()
    call = panel.details.locator("li:has([aria-expanded=true])")
    expect(call.locator("em")).to_have_text("refused")
    expect(call.locator("pre").first).to_have_text("command: python scripts/backfill_currency.py")
    expect(call.get_by_text("That is production.")).to_be_in_viewport(ratio=1)


def test_a_report_says_where_it_is_cut_off_and_what_was_not_used(report, project):
    path = orchard().save(project)
    path.write_text("{broken\n" + path.read_text())
    with pytest.warns(NbtasksWarning):
        logs = read_logs(path)
    panel = report(logs.as_of(logs.sessions.ended_at[0]))
    panel.says("These logs are cut off at")
    panel.button("1 problem").click()
    panel.says("s1.jsonl, line 1: ")
    panel.root.get_by_role("slider").press("Home")
    expect(panel.root.locator(".nbt-transport")).to_contain_text(re.compile(r":\d\d [A-Z]{3}"))


def test_a_long_break_takes_little_of_the_timeline(report):
    times = ["2026-03-02T09:00:00Z", "2026-03-02T09:04:00Z", "2026-03-05T09:04:00Z"]
    events = [
        {**event, "timestamp": time}
        for number, time in enumerate(times, 1)
        for event in hook_events("run-1", f"Step {number}", "", str(number))
    ]
    track = report(read_logs(events)).row("Step 1").get_by_role("img")
    gap = track.get_by_title("Nothing happened for 3d 0h")
    assert 0 < gap.bounding_box()["width"] < track.bounding_box()["width"] / 10


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_replay_is_accessible_and_fits(report, samples, scheme):
    panel = report(read_logs(samples))
    panel.page.emulate_media(color_scheme=scheme)
    for name in ("Shortcuts", RUN_A, CART, "List", "Board"):
        panel.button(name).click()
        for width in (400, 1100):
            assert panel.fits(width), (name, width)
        assert serious_violations(panel.page, "body") == [], name


def test_text_in_a_log_with_no_times_stays_text(report):
    panel = report(read_logs(hook_events(HOSTILE, HOSTILE, HOSTILE)))
    panel.button(HOSTILE_AS_SHOWN).click()
    expect(panel.details).to_contain_text(HOSTILE_AS_SHOWN)
    for view in ("Board", "List", "Timeline"):
        panel.button(view).click()
        assert panel.is_inert()
        assert panel.fits(400)
    panel.says("This log records no times")


def test_a_report_of_a_board_is_interactive_and_inert(report, board):
    add_all(board, *(f"Step {n}" for n in range(120)))
    board.fail(board.add(HOSTILE), HOSTILE)
    panel = report(board)
    panel.button("Next page").click()
    panel.button(HOSTILE_AS_SHOWN).click()
    expect(panel.details).to_contain_text("Added by agent")
    panel.search("step 119")
    panel.shows("Step 118", "Step 119")
    assert panel.is_inert()
    assert panel.root.get_by_role("textbox").count() == 0


def test_a_report_that_cannot_be_written_says_why(board, project):
    (project / "taken.html").mkdir()
    for path in ("missing/report.html", "taken.html"):
        with pytest.raises(NbtasksError, match=f"Cannot write {path}"):
            write_report(board, path)
    assert sorted(path.name for path in project.iterdir()) == [".git", "taken.html"]


def test_the_dashboard_is_live_and_outlasts_its_server(browser, project, home):
    need_module("uvicorn")
    log = project / "events.jsonl"

    def append(subject, task_id):
        with log.open("a") as file:
            events = hook_events("run-1", subject, "", task_id)
            file.writelines(json.dumps(event) + "\n" for event in events)

    append("Load", "1")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "nbtasks", "serve", str(log), f"--port={port}"]
    with new_page(browser) as page:
        with serving(command, url, project, bare_environment(home)):
            page.goto(url)
            panel = Panel(page)
            append("Fit", "2")
            panel.shows("Load", "Fit", "Outside any task")
        panel.says("once it can reach nbtasks serve")
        append("Plot", "3")
        with serving(command, url, project, bare_environment(home)):
            panel.shows("Load", "Fit", "Plot", "Outside any task")
            expect(panel.root.get_by_role("alert")).to_have_count(0)


MOUNTED = """
import sys, uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route
from nbtasks import Board
from nbtasks.server import create_app

routes = [Route("/", PlainTextResponse("up")), Mount("/plan", create_app(Board(), token="s3cret"))]
uvicorn.run(Starlette(routes=routes), port=int(sys.argv[1]))
"""


def test_a_boards_dashboard_works_mounted_and_behind_a_token(browser, board, project, home):
    need_module("uvicorn")
    board.add("Load")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-c", MOUNTED, str(port)]
    with serving(command, url, project, bare_environment(home)), new_page(browser) as page:
        page.goto(f"{url}/plan/?token=s3cret")
        panel = Panel(page)
        panel.button("Load").click()
        board.complete("Load", "250 rows")
        expect(panel.details).to_contain_text("Completed: 250 rows by agent")
        assert panel.root.get_by_role("textbox").count() == 0
