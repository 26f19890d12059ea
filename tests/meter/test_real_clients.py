"""Each library's own client, in a `%%task` cell of a real kernel."""

import json
import os
import time
from pathlib import Path

import pytest

from nbtasks import Board, read_logs
from tests.support import postgres
from tests.support.kernel import Kernel
from tests.support.metered import cost_of, tokens_on, total_of
from tests.support.model_clients import AGENTS, CLIENTS, KEY, PROMPT, WAYS
from tests.support.model_server import PRICES, ModelServer
from tests.support.needs import lacking, need_module

pytestmark = pytest.mark.frameworks
# The first scope opens before any client is imported.
SETUP = """
import os, sys
sys.path.insert(0, {root!r})
os.environ.update({variables!r})
from tests.support.model_clients import *
go_offline()
%load_ext nbtasks

async def outcomes(name, url):
    found = []
    for way in WAYS:
        try:
            found.append(await CLIENTS[name](url, *way))
        except Exception as error:
            found.append(type(error).__name__)
    return found
"""


def set_up(kernel, **variables):
    (kernel.folder / ".git").mkdir(exist_ok=True)
    (prices := kernel.folder / "prices.json").write_text(json.dumps(PRICES))
    variables["NBTASKS_PRICES"] = str(prices)
    kernel.run(SETUP.format(root=str(Path(__file__).parents[2]), variables=variables))
    kernel.run("%%task Begin\npass")


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    for name in ("openai", "anthropic", "dspy", "langgraph"):
        need_module(name)
    with Kernel(tmp_path_factory.mktemp("clients")) as running:
        set_up(running)
        yield running


def compare(kernel, subject, name, **options):
    """Run a client in all its ways, in a task and outside one. Returns the first's server."""
    with ModelServer(**options) as server:
        kernel.run(
            f"%%task {subject} --budget 5\ninside = await outcomes({name!r}, {server.url!r})"
        )
    with ModelServer(**options) as other:
        kernel.run(f"outside = await outcomes({name!r}, {other.url!r})")
    assert kernel.run("inside").value == kernel.run("outside").value
    assert server.billed == other.billed
    return server


@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize("name", CLIENTS)
def test_our_tokens_are_the_servers_and_the_caller_sees_no_change(kernel, name, is_gzipped):
    subject, board = f"{name} {is_gzipped}", Board(kernel.folder)
    server = compare(kernel, subject, name, is_gzipped=is_gzipped)
    assert len(server.billed) == len(WAYS) and "Error" not in kernel.run("inside").value
    assert tokens_on(board, subject) == total_of(server.billed)
    logs = read_logs(board)
    task = logs.tasks.set_index("subject").loc[subject]
    assert task.cost_usd == pytest.approx(cost_of(server.billed))
    said = logs.messages[logs.messages.session_id == task.session_id]
    assert set(said.text) == {PROMPT, "Finished"}
    assert all(KEY not in path.read_text() for path in kernel.folder.glob(".nbtasks/logs/*"))


@pytest.mark.parametrize("name", CLIENTS)
def test_errors_and_retries_are_free(kernel, name):
    server = compare(kernel, f"{name} errors", name, faults=[429, None, 401])
    assert tokens_on(Board(kernel.folder), f"{name} errors") == total_of(server.billed)


@pytest.mark.parametrize("name", CLIENTS)
def test_a_dropped_stream_fails_as_ever_and_is_not_free(kernel, name):
    subject = f"{name} dropped"
    server = compare(kernel, subject, name, faults=[None, "drop", None, "drop"])
    whole = [reply for n, reply in enumerate(server.billed) if n not in (1, 3)]
    cost = Board(kernel.folder).tasks.set_index("subject").cost_usd[subject]
    least = cost_of([*whole, server.billed[0], server.billed[2]])
    # Gemini's first chunk already counts more input than the reservation covers.
    assert cost > least if "gemini" in name else cost == pytest.approx(least)


@pytest.mark.parametrize("name", CLIENTS)
def test_a_spent_budget_stops_every_way_at_its_first_try(kernel, name):
    with ModelServer() as server:
        for way in WAYS:
            ran = kernel.attempt(
                "from nbtasks import Board\n"
                f"with Board().track('{name} {way}', budget=0.001, timeout=0):\n"
                f"    for _ in range(3): await CLIENTS[{name!r}]({server.url!r}, *{way})"
            )
            assert ran.error == "Stopped", ran
    assert len(server.requests) == len(WAYS)


@pytest.mark.parametrize("name", AGENTS)
def test_a_frameworks_agent_needs_no_adapter(kernel, name):
    with ModelServer([("sales", {"region": "north"})]) as server:
        kernel.run(f"%%task {name} --budget 2\nawait AGENTS[{name!r}]({server.url!r})")
    board = Board(kernel.folder)
    assert tokens_on(board, name) == total_of(server.billed)
    logs = read_logs(board)
    session = logs.tasks.set_index("subject").session_id[name]
    call = logs.tool_calls[logs.tool_calls.session_id == session].iloc[0]
    assert (call.tool, call.summary) == ("sales", "north")
    said = logs.messages[logs.messages.session_id == session]
    assert sum(PROMPT in text for text in said.text) == 1
    log = (kernel.folder / ".nbtasks" / "logs" / f"{session}.jsonl").read_text()
    assert log.count("north fell by 4%") == 1


@pytest.mark.parametrize("name", AGENTS)
def test_a_spent_budget_stops_a_frameworks_agent(kernel, name):
    with ModelServer([("sales", {"region": "north"})]) as server:
        ran = kernel.attempt(
            "from nbtasks import Board\n"
            f"with Board().track('Stop {name}', budget=0.001, timeout=0):\n"
            f"    await AGENTS[{name!r}]({server.url!r})"
        )
    assert (ran.error, len(server.requests)) == ("Stopped", 1), ran


def test_a_cell_waits_at_its_budget_with_its_cost_on_show_and_then_goes_on(kernel):
    board = Board(kernel.folder)
    task = board.add("Wait")
    with ModelServer() as server:
        cell = kernel.send(f"%%task Wait --budget 0.01\nawait outcomes('gemini', {server.url!r})")
        while not (asked := [request for request in board.inbox() if request.task_id == task.id]):
            time.sleep(0.02)
        assert (len(server.billed), tokens_on(board, "Wait")) == (2, total_of(server.billed))
        board.answer(asked[0], "1")
        assert kernel.collect(cell).status == "ok"
    assert len(server.billed) == len(WAYS)


def test_streams_that_are_never_read_cannot_escape_a_budget(kernel):
    with ModelServer() as server:
        ran = kernel.attempt(
            "from nbtasks import Board\n"
            f"create = openai_client({server.url!r}).responses.create\n"
            "with Board().track('Break', budget=0.03, timeout=0):\n"
            "    create(model=MODEL, input='Whole')\n"
            "    kept = []\n"
            "    for _ in range(20):\n"
            "        kept.append(create(model=MODEL, input='Never read', stream=True))"
        )
    assert ran.error == "Stopped", ran
    assert cost_of([server.billed[0]] * (len(server.billed) - 2)) < 0.03


@pytest.mark.postgres
def test_on_postgresql(project):
    need_module("openai")
    if not postgres.find_programs():
        lacking("PostgreSQL is not installed")
    with postgres.Server() as database, Kernel(project) as kernel:
        set_up(kernel, NBTASKS_BOARD=(url := database.new_board_url()))
        server = compare(kernel, "Ask", "openai_chat")
        assert tokens_on(Board(url), "Ask") == total_of(server.billed)
        assert list(read_logs(Board(url)).messages.text) == [PROMPT, *["Finished"] * len(WAYS)]


@pytest.mark.real_model
def test_against_a_real_model_server(board):
    if not (url := os.environ.get("NBTASKS_TEST_MODEL_URL")):
        pytest.skip("NBTASKS_TEST_MODEL_URL names no `transformers serve`")
    client = need_module("openai").OpenAI(base_url=url, api_key=KEY)
    model, asked = "HuggingFaceTB/SmolLM2-135M-Instruct", [{"role": "user", "content": PROMPT}]
    Path(os.environ["NBTASKS_PRICES"]).write_text(json.dumps({model: {"input": 1, "output": 2}}))
    options = {"model": model, "messages": asked, "max_tokens": 8, "temperature": 0}
    with board.track("Whole", budget=1):
        whole = client.chat.completions.create(**options)
    with board.track("Streamed", budget=1):
        chunks = list(client.chat.completions.create(**options, stream=True))
    with board.track("Responses", budget=1):
        usage = client.responses.create(model=model, input=PROMPT, max_output_tokens=8).usage
    words = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert tokens_on(board, "Whole") == [
        whole.usage.prompt_tokens,
        whole.usage.completion_tokens,
        0,
    ]
    assert tokens_on(board, "Streamed") == tokens_on(board, "Whole")
    assert tokens_on(board, "Responses") == [usage.input_tokens, usage.output_tokens, 0]
    assert words in list(read_logs(board).messages.text)
