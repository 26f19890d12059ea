"""From the overview, a search or a link to the very place in a session."""

from datetime import timedelta

import pytest

from nbtasks import read_logs
from nbtasks.cli.main import main
from nbtasks.logs.text import reader
from nbtasks.panel.html_report import write_report
from nbtasks.panel.view import Responder, view_of
from tests.support.browser import new_page, serious_violations
from tests.support.logs_builder import START, Session, codex_rollout, orchard, write_lines
from tests.support.panel import Panel, ask, expect


def overloaded(session, words="529 Overloaded"):
    session.add("system", subtype="api_error", error={"message": words}, content=words)


def troubled(name="3f2a9c1e-0000-4000-8000-000000000001"):
    session = Session(name)
    session.prompt("Mend the pump")
    session.bash("grep valve notes.txt", "The valve is stuck")
    overloaded(session)
    session.prompt("Try again")
    overloaded(session, "502 Bad gateway")
    session.reply({"type": "text", "text": "The valve turns now."})
    return session


def family():
    parent, child = codex_rollout("parent"), codex_rollout("child")
    child[0]["payload"]["source"] = {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}}
    for record in child:
        record["timestamp"] = record["timestamp"].replace("T09", "T10")
        if "call_id" in record["payload"]:
            record["payload"]["call_id"] += "-child"
    child[2]["payload"]["content"][0]["text"] = "Review the pruning"
    return parent, child


def daily(days, step=1):
    """A session a day, each with a model of its own. The one of day 40 costs the most."""
    records = []
    for day in range(0, days, step):
        session = Session(f"day-{day}", START + timedelta(days=day), model=f"model-{day % 7}")
        session.prompt(f"Work of day {day}")
        session.reply(output_tokens=1_000_000 if day == 40 else 1_000)
        records += session.records
    rates = {"input": 1, "output": 10, "cache_read": 1, "cache_write": 1}
    return read_logs(records, prices={f"model-{n}": rates for n in range(7)})


@pytest.mark.parametrize(("days", "step"), [(100, 1), (1_000, 20), (4_000, 40)])
def test_every_share_is_the_sum_of_its_parts_down_to_days(days, step):
    responder = Responder(view_of(daily(days, step)))
    overview = responder.frame().overview

    def leaves(share):
        if not share.parts:
            return [share]
        assert sum(part.cost for part in share.parts) == pytest.approx(share.cost)
        return [leaf for part in share.parts for leaf in leaves(part)]

    assert overview.period != "day"
    dearest = max((leaf for p in overview.periods for leaf in leaves(p)), key=lambda s: s.cost)
    assert dearest.key == f"day:{START + timedelta(days=40):%Y-%m-%d}"
    [row] = ask(responder, "sessions", search="", offset=0, share=dearest.key)["value"]["rows"]
    assert row["id"] == "day-40"
    assert (overview.models[-1].label, len(leaves(overview.models[-1]))) == ("3 other models", 3)


def test_a_first_page_reads_only_what_it_needs_and_its_counts_follow(tmp_path, monkeypatch):
    for n in range(70):
        session = Session(f"run-{n}", START + timedelta(hours=n))
        session.prompt("Look")
        session.bash("cat valve.txt", "valve" if n % 10 else "pump")
        session.save(tmp_path)
    opened, read = [], reader._read_texts
    monkeypatch.setattr(reader, "_read_texts", lambda *given: opened.append(1) or read(*given))
    responder = Responder(view_of(read_logs(tmp_path)))
    quick = ask(responder, "sessions", search="VALVE", offset=0)["value"]
    assert (len(opened), quick["total"], quick["hasMore"]) == (51, 51, True)
    whole = ask(responder, "sessions", search="VALVE", offset=0, counted=True)["value"]
    assert (whole["total"], "hasMore" in whole) == (70, False)
    assert [row["id"] for row in whole["rows"]] == [row["id"] for row in quick["rows"]]
    counts = read_logs(tmp_path).search("valve").session_id.value_counts()
    assert all(row["hit"]["count"] == counts[row["id"]] for row in whole["rows"])


def test_a_file_of_many_sessions_is_searched_once(tmp_path, monkeypatch):
    path = write_lines(tmp_path / "all.jsonl", [r for n in "abc" for r in orchard(n).hooks])
    opened, read = [], reader._read_texts
    monkeypatch.setattr(reader, "_read_texts", lambda *given: opened.append(1) or read(*given))
    responder = Responder(view_of(read_logs(path)))
    assert ask(responder, "sessions", search="nowhere", offset=0)["value"]["total"] == 0
    assert len(opened) == 1


def test_api_errors_are_found_by_their_words(tmp_path):
    logs = read_logs(troubled().save(tmp_path))
    assert list(logs.search("529 overl")["where"]) == ["api_error"]
    assert len(logs.search("API error")) == (logs.incidents.kind == "api_error").sum() == 2


def test_a_lower_bound_and_a_missing_cost_have_their_true_reasons():
    def why(records):
        return " ".join(view_of(read_logs(records)).frame().only.why_missing)

    session = orchard()
    for name in ("a1", "a2"):
        session.delegate(name, lambda: None)
    assert (
        why(session.records) == "The true cost is higher: these logs lack the work of 2 subagents."
    )
    assert "no price is known for home-made" in why(orchard(model="home-made").records)
    uncounted = [record for record in codex_rollout() if record["type"] != "event_msg"]
    assert why(uncounted) == "No cost: this log records no tokens of its own."


def test_the_command_prints_the_latest_hits_first(tmp_path, capsys):
    for n in range(4):
        session = Session(f"0a1b2c3d-{n}{n}-x", START + timedelta(days=n))
        session.prompt(f"Valve {n}")
        session.reply()
        session.save(tmp_path)
    main(["logs", str(tmp_path), "--search", "valve", "--top", "2"])
    printed, hint = capsys.readouterr()
    assert [line.split(" · ")[0].strip() for line in printed.splitlines()] == [
        *("0a1b2c3d-33", "Valve 3", "0a1b2c3d-22", "Valve 2")
    ]
    assert "more hits" in hint


@pytest.fixture
def report(browser, project):
    with new_page(browser) as page:

        def run(logs, place=""):
            write_report(logs, project / "report.html", text=True)
            page.goto((project / "report.html").as_uri() + place)
            return Panel(page)

        yield run


@pytest.mark.browser
def test_a_week_opens_its_days_and_the_other_models_their_names(report):
    panel = report(daily(100))
    panel.root.get_by_role("button", name="Costliest day").click()
    panel.shows("Work of day 40")
    panel.button("Week of 2026-04-06").click()
    panel.root.get_by_role("button", name="2026-04-07:").click()
    panel.shows("Work of day 36")
    panel.button("Week of 2026-04-06").click()
    panel.button("Overview").click()
    panel.root.get_by_role("button", name="3 other models").click()
    expect(panel.root.get_by_role("list", name="By model").get_by_role("button")).to_have_count(3)


@pytest.mark.browser
def test_every_hit_and_incident_is_reached_and_back_undoes_a_search(report, project):
    troubled().save(project / "logs")
    orchard().save(project / "logs")
    panel = report(read_logs(project / "logs"))
    linked = panel.details.locator("[data-linked]")
    panel.search("valve")
    panel.says("3×")
    panel.button("Mend the pump").click()
    panel.says("Hit 1 of 3")
    expect(panel.details.locator("pre mark")).to_have_count(2)
    panel.button("Previous hit").click()
    panel.says("Hit 3 of 3")
    expect(linked).to_contain_text("The valve turns now.")
    assert serious_violations(panel.page, ".nbt") == []
    assert panel.fits(360)
    for _ in range(3):
        panel.page.go_back()
    expect(panel.root.get_by_role("searchbox")).to_have_value("")

    panel.root.get_by_role("button", name="API errors").click()
    panel.button("Mend the pump").click()
    expect(linked).to_contain_text("529 Overloaded")
    panel.button("Next incident").click()
    expect(linked).to_contain_text("502 Bad gateway")


@pytest.mark.browser
def test_a_short_id_is_a_link_and_relatives_link_to_each_other(report, project):
    for name, records in zip("ab", family(), strict=True):
        write_lines(project / "logs" / f"{name}.jsonl", records)
    panel = report(read_logs(project / "logs"), "#session=par")
    panel.root.get_by_text("1 session started from this one").click()
    assert panel.page.url.endswith("#session=parent")
    panel.button("Review the pruning").click()
    panel.says("Started from")
    panel.root.locator(".nbt-relative").get_by_role("button").click()
    panel.says("1 session started from this one")
