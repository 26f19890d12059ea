"""Each framework's real model class against a scripted server, steered from outside its kernel."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from nbtasks import Board, PlanTools, read_logs
from nbtasks.core.errors import NbtasksWarning
from nbtasks.panel.view import view_of
from tests.support import postgres, supervised_agents
from tests.support.kernel import Kernel
from tests.support.model_server import PRICES, ModelServer
from tests.support.needs import lacking, need_module
from tests.support.processes import wait_for

pytestmark = pytest.mark.frameworks

FRAMEWORKS = ["pydantic_ai", "langchain", "agents", "agno", "smolagents"]
FORMS = [
    *((name, form) for name in FRAMEWORKS for form in ("", "stream")),
    *((name, "async-tool") for name in FRAMEWORKS[:4]),
    ("langchain", "blocking"),
    ("agno", "blocking"),
    ("agno", "blocking stream"),
    ("agno", "anthropic stream"),
    ("pydantic_ai", "anthropic stream"),
    *((name, "responses stream") for name in FRAMEWORKS[:4]),
]
TAKE = ("get_next_pending_task", {})
SCRIPT = [
    TAKE,
    ("drop_table", {"name": "orders"}),
    ("drop_table", {"name": "scratch"}),
    ("ask_person", {"question": "Which ticker?", "options": ["ACME", "INIT"]}),
    ("lookup", {"ticker": "ACME"}),
    ("update_task_status", {"task_name": "Load", "status": "completed", "result": "250 rows"}),
]
TOKENS = ["input_tokens", "output_tokens", "cache_read_tokens"]


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    path = tmp_path_factory.mktemp("prices") / "prices.json"
    path.write_text(json.dumps(PRICES))
    return str(path)


@pytest.fixture(autouse=True)
def priced(prices, monkeypatch):
    monkeypatch.setenv("NBTASKS_PRICES", prices)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory, prices):
    with Kernel(tmp_path_factory.mktemp("kernel")) as running:
        running.run(
            f"import os, sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
            f"os.environ['NBTASKS_PRICES'] = {prices!r}\n"
            "from nbtasks import Board, PlanTools\n"
            "from tests.support.supervised_agents import Unwatched, run"
        )
        yield running


def need(framework, form=""):
    extra = {"langchain": ["langchain_openai"]}.get(framework, [])
    for name in (framework, *extra, *(["anthropic"] if "anthropic" in form else [])):
        need_module(name)


def start(kernel, location, framework, server, form=""):
    run = f"run({framework!r}, plan, {server.url!r}, ran, {form!r})"
    return kernel.send(
        f"os.chdir({str(Path.cwd())!r}); ran = []\n"
        f"plan = PlanTools(Board({location!r}), ask=True, approve=['drop_table'], timeout=60)\n"
        # ipykernel cannot interrupt blocking code in a cell that has an `await`.
        + (f"list({run}.__await__())" if "blocking" in form else f"await {run}")
    )


def asked(board):
    wait_for(board.inbox, 30)
    [request] = board.inbox()
    return request


def steer(kernel, location, framework, form):
    need(framework, form)
    board = Board(location)
    board.add("Load", id="load", description="Daily closes")
    with ModelServer(SCRIPT) as server:
        cell = start(kernel, location, framework, server, form)
        assert asked(board).text == 'drop_table(name="orders")'
        wait_for(lambda: board.tasks.n_tool_calls.sum() == 1, 5)  # While the cell waits.
        board.answer(asked(board), "Not that one")
        approval = asked(board)
        board.pause("load")
        board.note("load", "STOP, wrong database")
        board.answer(approval, "yes")
        with pytest.raises(AssertionError):
            wait_for(lambda: len(server.requests) > 3 or board.inbox(), 0.3)
        board.start("load")
        assert asked(board).options == ("ACME", "INIT")
        board.answer(asked(board), "The first, please")
        outcome = kernel.collect(cell)
    assert outcome.status == "ok", outcome.tracebacks
    assert kernel.run("ran").value == "['scratch', 'ACME']"

    sent = [json.dumps(r.get("messages") or r["input"]) for r in server.requests]
    assert "Work on a shared plan" in json.dumps(server.requests[0])
    ours = [t for t in server.requests[0]["tools"] if t.get("function", t)["name"] not in
            ("lookup", "drop_table", "final_answer")]  # fmt: skip
    assert (len(ours), len(json.dumps(ours)) < 5000) == (8, True)
    assert "Daily closes" in sent[1]
    assert "Not that one" in sent[2]
    assert [text.count("STOP, wrong database") for text in sent] == [0, 0, 0, 1, 1, 1, 1]
    assert "The first, please" in sent[4]

    billed = [sum(column) for column in zip(*server.billed[1:6], strict=True)]
    cost = pytest.approx((billed[0] * 10 + billed[1] * 100 + billed[2]) / 1e6)
    wait_for(lambda: board.tasks[["n_tool_calls", *TOKENS]].iloc[0].tolist() == [5, *billed], 5)
    assert view_of(board, writable=False).frame().page.rows[0].idle >= 300  # The pause.
    logs = read_logs(board, strict=True)
    for tasks in (board.tasks, logs.tasks):
        columns = ["task_id", "status", "n_tool_calls", "n_tool_errors", *TOKENS, "cost_usd"]
        assert tasks[columns].values.tolist() == [["load", "completed", 5, 1, *billed, cost]]
    assert logs.usage[TOKENS].values.tolist() == [list(reply) for reply in server.billed]
    [log] = Path(".nbtasks/logs").iterdir()
    assert '"text": "Finished"' in log.read_text() or framework == "smolagents"


@pytest.mark.parametrize(("framework", "form"), FORMS)
def test_refuse_pause_approve_answer_and_meter(kernel, project, framework, form):
    steer(kernel, str(project), framework, form)


@pytest.mark.postgres
def test_on_postgres(kernel):
    need_module("psycopg")
    if not postgres.find_programs():
        lacking("the PostgreSQL server is not installed")
    with postgres.Server() as server:
        steer(kernel, server.new_board_url(), "pydantic_ai", "")


@pytest.mark.parametrize(
    ("framework", "form"),
    [
        *((name, "") for name in FRAMEWORKS),
        *((name, "blocking") for name in ("langchain", "agno", "smolagents")),
    ],
)
def test_an_interrupt_ends_the_wait_and_lets_the_task_go(kernel, project, framework, form):
    need(framework)
    board = Board()
    board.add("Load")
    with ModelServer([TAKE, ("drop_table", {"name": "a"}, {"name": "b"})]) as server:
        cell = start(kernel, str(project), framework, server, form)
        at_once = 1 if (framework, form) == ("agno", "blocking") else 2
        wait_for(lambda: len(board.inbox()) == at_once, 30)
        kernel.interrupt()
        wait_for(lambda: board["Load"].interrupted)
        kernel.collect(cell)
        outcomes = ["ok", *["cancelled"] * at_once]  # A time-out would refuse them.
        wait_for(lambda: read_logs(board).tool_calls.outcome.dropna().tolist() == outcomes)
        for request in board.inbox():
            board.answer(request, "yes")
        assert (kernel.run("ran").value, len(server.requests)) == ("[]", 2)
    with ModelServer([TAKE, ("drop_table", {"name": "a"})]) as server:
        kernel.run(f"await run({framework!r}, plan, {server.url!r}, ran, {form!r})")
    assert kernel.run("ran").value == "['a']"  # The same plan tools go on, with the answer.


@pytest.mark.parametrize("form", ["blocking", "blocking stream"])
def test_an_interrupt_that_agno_swallows_lets_the_task_go(form):
    plan = PlanTools()
    plan.board.add("Load")
    run_to_its_end("agno", plan, form, [TAKE, ("lookup", {"ticker": "INTERRUPT"})])
    assert plan.board["Load"].interrupted


def run_to_its_end(framework, plan, form="", script=SCRIPT):
    need(framework)
    ran = []
    with ModelServer(script) as server:
        try:
            asyncio.run(supervised_agents.run(framework, plan, server.url, ran, form))
        except Exception as error:
            return server, ran, error
    return server, ran, None


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(
    ("limit", "kind", "requests"),
    [({"approve": ["drop_table"], "timeout": 0}, "approval", 2), ({"budget": 0.001}, "budget", 1)],
)
def test_a_limit_ends_the_run_and_keeps_the_request(framework, limit, kind, requests):
    board = Board()
    board.add("Load")
    server, ran, error = run_to_its_end(framework, PlanTools(board, **limit))
    ends = {"pydantic_ai": "RunCancelled", "agents": "RunStopped", "langchain": "Stopped"}
    ends["smolagents"] = "AgentGenerationError"
    assert (error and type(error).__name__) == ends.get(framework)
    assert (ran, len(server.requests), board["Load"].interrupted) == ([], requests, True)
    assert [request.kind for request in board.inbox()] == [kind]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_misspelt_approval_raises_before_any_request(framework):
    server, _, error = run_to_its_end(framework, PlanTools(approve=["drop_tabel"]))
    assert "no such tool" in str(error)
    assert server.requests == []


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_budget_with_no_price_spends_nothing(framework, monkeypatch, capsys):
    monkeypatch.delenv("NBTASKS_PRICES")
    server, _, error = run_to_its_end(framework, PlanTools(budget=1))
    assert "NBTASKS_PRICES" in f"{error}{capsys.readouterr().err}"
    assert server.requests == []


@pytest.mark.parametrize("plan", ["PlanTools(Board())", "Unwatched()"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_task_cell_says_once_why_it_stopped(kernel, project, framework, plan):
    need(framework)
    kernel.run(f"os.chdir({str(project)!r}); from unittest.mock import patch\n%reload_ext nbtasks")
    with ModelServer() as server:
        ran = kernel.attempt(
            "%%task Load --budget 1\n"
            "with patch.dict(os.environ, NBTASKS_PRICES=''):\n"
            f"    await run({framework!r}, {plan}, {server.url!r}, [])"
        )
    said = "".join([ran.stdout, ran.stderr, *ran.tracebacks])
    assert (ran.status, said.count("has no price")) == ("error", 1), said


@pytest.mark.parametrize(
    ("framework", "hint"), [("langchain", "stream_usage"), ("agents", "include_usage")]
)
def test_unknown_usage_is_missing_and_says_how_to_turn_it_on(framework, hint):
    plan = PlanTools()
    plan.board.add("Load")
    with pytest.warns(NbtasksWarning, match=hint):
        run_to_its_end(framework, plan, "stream no-usage", [TAKE, SCRIPT[4]])
    tasks = plan.board.tasks
    assert tasks.n_tool_calls.tolist() == [1]
    assert tasks[[*TOKENS, "cost_usd"]].isna().all(axis=None)


def test_agents_at_once_are_each_billed_to_their_own_task():
    board = Board()
    with ExitStack() as stack:
        runs, servers = [], []
        for number, framework in enumerate(FRAMEWORKS, 1):
            need(framework)
            board.add(framework, owner=framework)
            servers.append(stack.enter_context(ModelServer([TAKE, *[SCRIPT[4]] * number])))
            plan = PlanTools(board, owner=framework)
            runs.append(supervised_agents.run(framework, plan, servers[-1].url, []))

        async def together():
            await asyncio.gather(*runs)

        asyncio.run(together())
    billed = [[*map(sum, zip(*server.billed[1:], strict=True))] for server in servers]
    assert board.tasks[TOKENS].values.tolist() == billed
    assert read_logs(board).tasks.sort_values("task_id")[TOKENS].values.tolist() == billed


@pytest.mark.parametrize("form", ["blocking", "awaited", "subgraphs"])
def test_langchain_meters_a_summary_on_its_own_agent_and_nothing_twice(form):
    need("langchain")
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph

    def model(server):
        return ChatOpenAI(model="scripted-1", base_url=server.url, api_key="dummy")

    def agent(plan, server, summaries):
        limits = {"trigger": ("messages", 4), "keep": ("messages", 2)}
        summary = SummarizationMiddleware(model(summaries), **limits)
        return create_agent(model(server), middleware=[summary, plan.langchain()])

    async def at_once(agents):
        await asyncio.gather(*(one.ainvoke(given) for one in agents))

    plans, given = [PlanTools(), PlanTools()], {"messages": [("user", "Go")] * 5}
    with ExitStack() as stack:
        servers = [
            [stack.enter_context(ModelServer(script)) for script in ([TAKE] * n, [])]
            for n in (1, 3)
        ]
        agents = [agent(plan, *pair) for plan, pair in zip(plans, servers, strict=True)]
        if form == "blocking":
            for one in agents:
                one.invoke(given)
        elif form == "awaited":
            asyncio.run(at_once(agents))
        else:
            team = StateGraph(MessagesState)
            for name, one in zip("ab", agents, strict=True):
                team.add_node(name, one.with_config(tags=[name]) | (lambda _: {}))
                team.add_edge(START, name)
            list(team.compile().stream(given, stream_mode="custom", subgraphs=True))
        model(stack.enter_context(ModelServer([]))).invoke("No agent's")
    for plan, (server, summaries) in zip(plans, servers, strict=True):
        assert summaries.billed
        metered = read_logs(plan.board).usage[TOKENS].values.tolist()
        assert sorted(map(tuple, metered)) == sorted(server.billed + summaries.billed)


@pytest.mark.parametrize(
    "cache",
    [
        {"cache_read": 600, "cache_creation": 300},
        {"priority_cache_read": 600, "priority_cache_creation": 300, "priority": 400},
        {"cache_read": 600, "cache_creation": 0, "ephemeral_5m_input_tokens": 300},
        {"cache_read": 600, "cache_creation": 300, "ephemeral_5m_input_tokens": 300},
    ],
)
def test_langchains_names_for_cached_tokens(cache):
    need("langchain")
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    usage = {"input_tokens": 1000, "output_tokens": 5, "total_tokens": 1005}
    reply = AIMessage("Done", usage_metadata={**usage, "input_token_details": cache})
    reply.response_metadata["model_name"] = "scripted-1"
    plan = PlanTools()
    agent = create_agent(Model(messages=iter([reply])), middleware=[plan.langchain()])
    agent.invoke({"messages": [("user", "Go")]})
    metered = read_logs(plan.board).usage[[*TOKENS, "cache_write_tokens"]]
    assert metered.values.tolist() == [[100, 5, 600, 300]]


def test_a_refused_call_ends_a_code_agents_block():
    need("smolagents")
    from smolagents import CodeAgent, tool

    blocks = 'drop_table("orders")\nlookup("after")', 'lookup("ACME")\nfinal_answer(1)'
    ran, board = [], Board()
    tools = [*map(tool, supervised_agents.tools(ran, ""))]
    agent = CodeAgent(tools, supervised_agents.code_model(*blocks), verbosity_level=-1)
    PlanTools(board, approve=["drop_table"], timeout=30).watch(agent)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(agent.run, "Go")
        assert asked(board).text == 'drop_table(name="orders")'
        board.answer(asked(board), "no")
    assert (run.result(), ran) == (1, ["ACME"])
