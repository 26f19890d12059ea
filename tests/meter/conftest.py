import json

import pytest

from nbtasks import Board
from tests.support.model_server import PRICES


@pytest.fixture(autouse=True)
def prices(home, monkeypatch):
    (home / "prices.json").write_text(json.dumps(PRICES))
    monkeypatch.setenv("NBTASKS_PRICES", str(home / "prices.json"))


@pytest.fixture
def board():
    return Board()
