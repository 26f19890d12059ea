import pytest

from nbtasks import Board
from tests.support import postgres
from tests.support.needs import lacking, need_module
from tests.support.task_file import TaskFile

POSTGRES = pytest.param("postgres", marks=pytest.mark.postgres)


@pytest.fixture(scope="session")
def server():
    need_module("psycopg")
    if not postgres.find_programs():
        lacking("the PostgreSQL server is not installed")
    with postgres.Server() as running:
        yield running


def _location(request, project):
    if request.param == "postgres":
        return request.getfixturevalue("server").new_board_url()
    return ":memory:" if request.param == "memory" else str(project)


@pytest.fixture(params=["sqlite", POSTGRES])
def location(request, project):
    """Each store that processes can share."""
    return _location(request, project)


@pytest.fixture
def board(location):
    return Board(location)


@pytest.fixture(params=["memory", "sqlite", POSTGRES])
def any_board(request, project):
    return Board(_location(request, project))


@pytest.fixture
def file(project):
    return TaskFile(project)
