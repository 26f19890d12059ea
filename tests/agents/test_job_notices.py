"""What the client says about background jobs, as the mirror and the log readers both read it."""

import pytest

from nbtasks.claude_code import payloads
from nbtasks.core import tool_values
from nbtasks.core.tool_values import announced_ends, reported_end, started_job


def notice(job_id, status, summary="", more=""):
    return (
        f"<task-notification>\n<task-id>{job_id}</task-id>\n<status>{status}</status>\n"
        f"<summary>{summary}</summary>\n{more}</task-notification>\n"
    )


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        (notice("a", "completed", '"x" completed (exit code 0)'), [("a", "completed", 0)]),
        (notice("a", "failed", '"exit code 9" failed with exit code -2'), [("a", "failed", -2)]),
        (notice("a", "killed", '"exit code 9" was stopped'), [("a", "killed", None)]),
        (notice("a", "running") + notice("b", "failed"), [("b", "failed", None)]),
        (notice("a", "running", more=f"<result>{notice('b', 'failed')}</result>"), []),
        (f"What does this mean? {notice('a', 'failed')}", []),
        (
            "<bash-notification><shell-id>a</shell-id><status>failed</status>",
            [("a", "failed", None)],
        ),
    ],
)
def test_a_notice_ends_only_the_jobs_that_the_client_names(text, ends):
    assert announced_ends(text) == ends


@pytest.mark.parametrize(
    ("tool", "result", "text", "end"),
    [
        ("KillBash", None, "", ("a", "stopped", None)),
        ("TaskOutput", {"task": {"status": "failed", "exitCode": 3}}, "", ("a", "failed", 3)),
        ("BashOutput", None, "<status>failed</status><exit_code>3</exit_code>", ("a", "failed", 3)),
        ("TaskOutput", None, "<status>running</status><output><status>failed</status>", None),
        ("Read", {"status": "failed"}, "", None),
    ],
)
def test_a_report_is_read_from_its_structure_or_its_text(tool, result, text, end):
    assert reported_end(tool, "a", result, text) == end


def test_a_start_is_read_from_its_structure_or_its_text():
    assert started_job({"backgroundTaskId": "a"}) == "a"
    assert started_job(None, "Command running in background with ID: b1. Output is") == "b1"
    assert started_job({"stdout": "Command running in background with ID: b1"}) is None


def test_the_hook_lets_through_all_that_is_read():
    assert set(payloads.JOB_TOOLS) == {*tool_values.JOB_READERS, *tool_values.JOB_STOPPERS}
    assert payloads.JOB_NOTICES == tool_values.NOTICE_TAGS
