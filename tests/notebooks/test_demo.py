import json
import sys

import pytest

from nbtasks.cli.main import main
from nbtasks.commands import servers
from tests.support.browser import bare_environment, fetch, free_port, serving
from tests.support.needs import need_module

pytestmark = pytest.mark.slow


def test_it_serves_the_tour_from_a_scratch_folder(home, project, tmp_path):
    need_module("jupyterlab")
    port = free_port()
    options = ["--no-browser", "--ip=127.0.0.1", "--port", str(port), "--IdentityProvider.token=t"]
    environment = {**bare_environment(home), "TMPDIR": str(tmp_path)}
    url = f"http://127.0.0.1:{port}/api"
    with serving([sys.executable, "-m", "nbtasks", "demo", *options], url, project, environment):
        tour = json.loads(fetch(f"{url}/contents/tour.ipynb?token=t"))
    assert tour["content"]["cells"][0]["source"].startswith("# A tour of nbtasks")
    assert len(list(tmp_path.glob("nbtasks-demo-*/analysis.ipynb"))) == 1
    assert [path.name for path in project.iterdir()] == [".git"]


def test_a_notebook_that_is_there_is_kept(tmp_path):
    (tmp_path / "tour.ipynb").write_text("mine")
    assert (servers._prepare(str(tmp_path)) / "tour.ipynb").read_text() == "mine"
    assert (tmp_path / "analysis.ipynb").exists()


def test_without_jupyterlab_it_gives_the_install_line(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    assert main(["demo"]) == 1
    assert 'pip install "jupyterlab' in capsys.readouterr().err
