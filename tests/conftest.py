import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

IMPLY_SLOW = {"browser", "dask", "frameworks", "postgres", "real_client", "real_model", "wine"}


def home_variables(home):
    return {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "CLAUDE_CONFIG_DIR": str(home / ".claude"),
        "XDG_CACHE_HOME": str(home / ".cache"),
        "WIN_PD_OVERRIDE_LOCAL_APPDATA": str(home / ".cache"),  # For platformdirs on Windows.
        "XDG_CONFIG_HOME": str(home / ".config"),
        "XDG_DATA_HOME": str(home / ".local" / "share"),
        "XDG_STATE_HOME": str(home / ".local" / "state"),
        "IPYTHONDIR": str(home / ".ipython"),
    }


def pytest_configure(config):
    # Before collection, so that imports and session fixtures cannot reach the real home either.
    home = Path(tempfile.mkdtemp(prefix="nbtasks-home-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    for name in list(os.environ):
        if name.startswith(("CLAUDE", "ANTHROPIC", "CODEX", "NBTASKS")) and "_TEST_" not in name:
            del os.environ[name]
    os.environ.update(home_variables(home))
    # Dask's profiler calls `sys._current_frames`, which can freeze Python 3.11: see `without_gc`.
    os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
    # A shell starts a background job with Ctrl-C ignored, and child processes inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        if markers & IMPLY_SLOW or is_hypothesis_test(item.obj):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(settings):
    """Time out again and again, since a test's clean-up can wait for whatever got stuck."""
    is_set = yield
    if settings.method == "signal" and callable(time_out := signal.getsignal(signal.SIGALRM)):

        def end_workers_and_time_out(*arguments):
            for worker in multiprocessing.active_children():
                worker.kill()
            time_out(*arguments)

        signal.signal(signal.SIGALRM, end_workers_and_time_out)
        signal.setitimer(signal.ITIMER_REAL, settings.timeout, 10)
    return is_set


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty home for each test."""
    folder = tmp_path_factory.mktemp("home")
    for name, value in home_variables(folder).items():
        monkeypatch.setenv(name, value)
    return folder


@pytest.fixture(autouse=True)
def no_leases_left():
    """A task that a test leaves held would be renewed for the rest of the run."""
    yield
    from nbtasks.board.engine import _engines  # Not before the home is replaced.

    for engine in list(_engines):
        if engine.keeper:
            engine.keeper = threading.main_thread()


@pytest.fixture(autouse=True)
def project(tmp_path_factory, monkeypatch):
    """An empty project as the working folder. Its `.git` stops the search for a board."""
    folder = tmp_path_factory.mktemp("project")
    (folder / ".git").mkdir()
    monkeypatch.chdir(folder)
    return folder
