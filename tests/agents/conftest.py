import pytest

from tests.support.hooks import Session


@pytest.fixture
def session(project):
    return Session(project)
