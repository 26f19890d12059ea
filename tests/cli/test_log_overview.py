"""`nbtasks logs` leads with the panel's overview, within 100 columns."""

import pytest
from wcwidth import wcswidth

from nbtasks import read_logs
from nbtasks.samples import write_logs
from tests.support.logs_builder import Session


def test_the_report_leads_with_the_overview(nbtasks, tmp_path):
    samples = write_logs(tmp_path)
    _, by_day, by_model, by_project, costliest, *_ = nbtasks("logs", samples).split("\n\n")
    titles = read_logs(samples).work.nlargest(5, "cost_usd")["title"]
    assert [row.split("  ")[1] for row in costliest.splitlines()[1:]] == list(titles)
    for text, key in ((by_day, "day"), (by_model, "model"), (by_project, "project")):
        spend = read_logs(samples).spend(key)
        assert [row.split()[:2] for row in text.splitlines()[1:]] == [
            [name, f"${cost:.2f}"]
            for name, cost in zip(spend[key].astype(str), spend.cost_usd, strict=True)
        ]


@pytest.mark.parametrize("word", ["long ", "很长"])
def test_long_and_wide_text_fits(nbtasks, project, word):
    text = word * 60
    for name in ("one", "two"):
        session = Session(name, cwd=f"/work/{text}")
        session.prompt(text)
        session.create(text)
        session.start(1)
        session.bash(f"pytest {text}", "1 failed in 0.1s", error=True)
        session.finish(1)
        session.save(project / "logs")
    for only in ([], ["--session", "one"]):
        report = nbtasks("logs", "logs", *only)
        assert "done_after_failing_test" in report
        assert max(map(wcswidth, report.splitlines())) <= 100
