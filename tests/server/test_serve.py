"""`nbtasks serve` as a process, and its dashboard in a browser."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest

from nbtasks import Board
from nbtasks.samples import write_logs
from tests.support.browser import chromium, fetch, new_page
from tests.support.hooks import NBTASKS, Session, nbtasks
from tests.support.needs import need_module

pytestmark = pytest.mark.slow

need_module("uvicorn")


@contextmanager
def served(*arguments, says="", program=NBTASKS):
    """The URL that the command prints. It `says` at most one thing besides."""
    command = [*program, "serve", "--port", "0", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=60)
            assert (out, says in err, err.count("\n")) == ("", True, bool(says))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_by_default_it_serves_claude_codes_folder_on_loopback(home):
    os.makedirs(home / ".claude" / "projects")
    with served() as url:
        assert url.startswith("http://127.0.0.1:")
        assert json.loads(fetch(f"{url}api/runs")) == []


def status_of(url, user=None, **headers):
    """A socket belongs to the user who made it."""
    address = urlsplit(url)
    with closing(http.client.HTTPConnection(address.netloc)) as connection:
        if user:
            os.seteuid(user)
        try:
            connection.connect()
        finally:
            if user:
                os.seteuid(0)
        connection.request("GET", f"/api/runs?{address.query}", headers=headers)
        return connection.getresponse().status


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who is calling")
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_with_no_token_it_serves_only_its_own_user(host):
    Board().add("Load")
    with served("--board", ".", "--host", host) as url:
        assert ("token" in url, status_of(url)) == (False, 200)
        assert status_of(url, **{"X-Forwarded-For": "127.0.0.1"}) == 403
        if os.geteuid() == 0:  # Nobody else can act as another user.
            assert status_of(url, user=65534) == 403


def test_where_callers_cannot_be_told_apart_it_makes_a_token():
    Board().add("Load")
    script = (
        "from nbtasks.server import guard; guard.socket_owners = lambda *ports: set();"
        "from nbtasks.cli.main import main; main()"
    )
    with served("--board", ".", program=[sys.executable, "-c", script]) as url:
        assert (status_of(url), status_of(url.partition("?")[0])) == (200, 401)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--host", ""], "needs a token"),
        (["--port", "70000"], "from 0 to 65535"),
        (["missing.jsonl"], "missing.jsonl"),
        (["x", "--board", "."], "not both"),
        (["--tz", "Europe/Paris", "--board", "."], "--tz is for logs"),
        (["--tz", "Mars/Base"], "Mars/Base"),
        (["--board", "mistyped"], "There is no folder"),
    ],
)
def test_bad_arguments_get_one_line(arguments, cause):
    done = nbtasks("serve", *arguments, timeout=60)
    assert (done.returncode != 0, done.stderr.count("\n")) == (True, 1)
    assert cause in done.stderr


def test_it_takes_the_filters_of_the_other_commands(project):
    samples = str(write_logs(project / "samples"))
    # Sample B ends on the 14th in UTC, and on the 15th in Auckland.
    filters = ("--project", "shop", "--since", "2026-09-15", "--tz", "Pacific/Auckland")
    with served(samples, *filters) as url:
        runs = json.loads(fetch(f"{url}api/runs"))
    assert [run["id"].split("-")[1] for run in runs] == ["hooks", "todos", "b"]
    with served(samples, "--agent", "codex") as url:
        assert json.loads(fetch(f"{url}api/runs")) == []


def test_a_subfolder_stands_for_its_projects_board(project):
    (project / "src").mkdir()
    with served("--board", ".", says="has no tasks yet"):
        Board().add("Load")
    with served("--board", "src", says=f"Showing the board of {project}") as url:
        assert json.loads(fetch(f"{url}api/runs/main/tasks"))[0]["subject"] == "Load"


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = nbtasks("serve", "--board", ".", "--port", str(taken.getsockname()[1]), timeout=60)
    assert "Address already in use. Choose another --port" in done.stderr


@pytest.mark.browser
def test_the_dashboard_follows_a_growing_log(browser, project):
    session = Session(project)
    session.create("Load <img src=x onerror=window.pwned=1>")
    with served(".nbtasks/hooks", "--token", "s3cret&") as url:
        page = new_page(browser)
        page.goto(url)
        page.get_by_text("Load <img src=x onerror=window.pwned=1>").first.wait_for()
        session.create("Fit the model")
        page.get_by_text("Fit the model").first.wait_for()
        assert page.evaluate("window.pwned") is None
        assert page.get_by_role("textbox", name="Add a task").count() == 0
        page.close()


@pytest.mark.browser
def test_the_dashboard_follows_a_board(browser, project):
    Board().add("Check the outliers")
    with served("--board", ".") as url:
        page = new_page(browser)
        page.goto(url)
        page.get_by_text("Check the outliers").first.wait_for()
        Session(project).todos(("Fit the model", "in_progress"))
        page.get_by_text("Fit the model").first.wait_for()
        assert page.get_by_role("textbox", name="Add a task").count() == 0
        page.close()
