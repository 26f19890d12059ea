"""The ways past a guard that each framework offers, and that none may take."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

import pytest

import nbtasks
from nbtasks import Board, InvalidInput, PlanTools, Stopped, read_logs
from tests.support import supervised_agents
from tests.support.metered import ask
from tests.support.model_server import MODEL, PRICES, ModelServer
from tests.support.needs import need_module
from tests.support.person import answering
from tests.support.supervised_agents import Unwatched, code_model

pytestmark = pytest.mark.frameworks

FRAMEWORKS = ["pydantic_ai", "langchain", "agents", "agno", "smolagents"]
TAKE, LOOK = ("get_next_pending_task", {}), ("lookup", {"ticker": "ACME"})
DROP = ("drop_table", {"name": "users"})


@pytest.fixture(autouse=True)
def priced(tmp_path, monkeypatch):
    (tmp_path / "prices.json").write_text(json.dumps(PRICES))
    monkeypatch.setenv("NBTASKS_PRICES", str(tmp_path / "prices.json"))


@pytest.fixture
def board():
    board = Board()
    board.add("Load")
    return board


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *script: stack.enter_context(ModelServer(script))


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    return supervised_agents.tools(ran, "")


def run(framework, plan, server, tools):
    need_module(framework)
    asyncio.run(getattr(supervised_agents, framework)(plan, server.url, tools, ""))


def output_tokens(*servers):
    return sum(billed[1] for server in servers for billed in server.billed)


@pytest.mark.parametrize("shift", [0, 1], ids=["same", "another"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_agent_inside_a_tool_is_metered_and_guarded(framework, shift, board, serve, tools, ran):
    inner, outer = serve(DROP), serve(TAKE, ("research", {}))

    def research() -> str:
        """Ask the researcher."""
        run(FRAMEWORKS[FRAMEWORKS.index(framework) - shift], Unwatched(), inner, tools)
        return "Done"

    plan = PlanTools(board, approve=["drop_table"], timeout=30)
    with answering(board, "no") as asked:
        run(framework, plan, outer, [*tools, research])
    assert (ran, asked) == ([], ['drop_table(name="users")'])
    assert read_logs(board).usage.output_tokens.sum() == output_tokens(inner, outer)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_approve_reaches_a_sub_agent_of_a_framework_that_is_imported_later(framework, board, serve):
    need_module(framework)
    code = f"""
import asyncio, sys
sys.path.append({str(Path(__file__).parents[2])!r})
from nbtasks import Board, PlanTools
from tests.support.supervised_agents import Unwatched, run, tools, code_model

plan, ran = PlanTools(Board(), approve=tools([], ""), timeout=30), []
plan.call(lambda: asyncio.run(run({framework!r}, Unwatched(), {serve(DROP).url!r}, ran)))
print(ran)
"""
    with answering(board, "no") as asked:
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, asked) == ("[]\n", ['drop_table(name="users")']), done.stderr


@pytest.mark.parametrize("offered", ["lookup", "drop_table"])
def test_an_agent_that_cannot_be_guarded_is_not_offered_such_a_tool(offered, board, serve, tools):
    server = serve()

    def research() -> str:
        """Ask a loop that no adapter knows."""
        return ask(server, tools=[{"type": "function", "function": {"name": offered}}]).text

    plan, is_guarded = PlanTools(board, approve=[tools[1]]), offered == "drop_table"
    with pytest.raises(Stopped, match="cannot guard") if is_guarded else nullcontext():
        run("langchain", plan, serve(("research", {})), [*tools, research])
    assert len(server.requests) == (0 if is_guarded else 1)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_run_that_ends_early_frees_its_task(framework, board, serve, tools):
    kept = PlanTools(board)
    run(framework, kept, serve(TAKE), tools)
    assert PlanTools(board).get_next_pending_task()["name"] == "Load"


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_run_that_goes_on_is_bound_by_its_task(framework, board, serve, tools):
    plan, server = PlanTools(board, timeout=0), serve(LOOK)
    run(framework, plan, serve(TAKE), tools)
    board.pause("Load")
    with suppress(Exception):
        run(framework, plan, server, tools)
    assert server.requests == []


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_items_agent_is_sent_what_it_would_be_without_us(framework, serve, tools):
    board, alone, item, asking = Board(), serve(), serve(), serve()
    run(framework, Unwatched(), alone, tools)
    board.map(lambda _: run(framework, PlanTools(board), item, tools), ["a"], subject=str)
    board.map(
        lambda _: run(framework, PlanTools(board, ask=True), asking, tools), ["b"], subject=str
    )
    assert item.requests == alone.requests
    offered = {tool["function"]["name"] for tool in asking.requests[0]["tools"]}
    assert offered - {"final_answer"} == {"lookup", "drop_table", "ask_person"}


@pytest.mark.parametrize("supervised", [True, False])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_decorator_asks_once_in_any_framework(framework, supervised, board, serve, tools, ran):
    tools[1] = nbtasks.approval(when=lambda name: name != "tmp")(tools[1])
    server = serve(("drop_table", {"name": "tmp"}), DROP)
    with answering(board, "ok") as asked, board.track("Load"):
        run(framework, PlanTools(board) if supervised else Unwatched(), server, tools)
    assert (ran, asked) == (["tmp", "users"], ['drop_table(name="users")'])
    assert "The table." in json.dumps(server.requests[0]["tools"])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_agent_is_named_after_itself_or_its_model(framework, board, serve, tools):
    with suppress(Exception):
        run(framework, PlanTools(board, approve=tools, timeout=0), serve(TAKE, DROP), tools)
    assert board.inbox()[0].asked_by == ("a" if framework == "agents" else MODEL)


def openai_agent(name, server, **more):
    need_module("agents")
    from agents import Agent, OpenAIChatCompletionsModel
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=server.url, api_key="dummy")
    return Agent(name, model=OpenAIChatCompletionsModel(MODEL, client), **more)


def run_openai(agent):
    from agents import Runner

    return asyncio.run(Runner.run(agent, "Go"))


def test_a_handoff_is_followed_and_is_free_again_afterwards(board, serve, tools, ran):
    need_module("agents")
    from agents import function_tool

    server = serve(TAKE, ("transfer_to_dba", {}), DROP, None, DROP)
    dba = openai_agent("dba", server, tools=[function_tool(tools[1])])
    lead = PlanTools(board, approve=[tools[1]]).watch(openai_agent("lead", server, handoffs=[dba]))
    with answering(board, "no") as asked:
        run_openai(lead)
    assert (ran, len(asked)) == ([], 1)
    assert read_logs(board).usage.output_tokens.sum() == output_tokens(server)
    run_openai(dba)
    assert ran == ["users"]


def test_a_handoff_to_a_watched_agent_is_supervised(board, serve, tools, ran):
    need_module("agents")
    from agents import function_tool

    server = serve(("transfer_to_dba", {}), TAKE, DROP)
    dba = openai_agent("dba", server, tools=[function_tool(tools[1])])
    PlanTools(board, approve=[tools[1]], timeout=0).watch(dba)
    with pytest.raises(Stopped) as stopped:
        run_openai(openai_agent("lead", server, handoffs=[dba]))
    assert stopped.value.run_data.new_items
    assert (ran, board.inbox()[0].asked_by, board["Load"].interrupted) == ([], "dba", True)


def test_a_hosted_tool_cannot_be_approved(serve):
    need_module("agents")
    from agents import WebSearchTool

    with pytest.raises(InvalidInput, match="cannot guard"):
        PlanTools(approve=["web_search"]).watch(openai_agent("a", serve(), tools=[WebSearchTool()]))


def test_the_openai_tools_that_are_no_functions_are_guarded(board, ran):
    need_module("agents")
    import agents
    from agents.models.interface import Model
    from openai.types.responses import ResponseCustomToolCall, ResponseFunctionShellToolCall

    done = {"id": "s", "status": "completed"}
    calls = [
        ResponseFunctionShellToolCall(
            type="shell_call", call_id="1", action={"commands": ["make clean"]}, **done
        ),
        ResponseCustomToolCall(type="custom_tool_call", call_id="2", name="sql", input="DROP"),
    ]

    class Local(Model):
        stream_response = None

        async def get_response(self, *_, **__):
            return agents.ModelResponse(calls, agents.Usage(input_tokens=9), None)

    tools = [
        agents.ShellTool(executor=ran.append),
        agents.CustomTool(name="sql", description="", on_invoke_tool=lambda _, q: ran.append(q)),
    ]
    plan = PlanTools(board, approve=tools, timeout=0)
    with pytest.raises(Stopped):
        run_openai(plan.watch(agents.Agent("a", model=Local(), tools=tools)))
    assert ran == []
    assert board.inbox()[0].text in ('shell(commands=["make clean"])', 'sql(input="DROP")')


@pytest.mark.parametrize(("decorated", "watched"), [(True, True), (False, True), (True, False)])
@pytest.mark.parametrize("framework", ["agents", "pydantic_ai"])
def test_a_wait_does_not_use_up_the_tools_time_limit(
    framework, decorated, watched, board, serve, ran
):
    need_module(framework)
    drop = supervised_agents.tools(ran, "async-tool")[1]
    drop = nbtasks.approval(drop) if decorated else drop
    plan = PlanTools(board, approve=[] if decorated else [drop]) if watched else Unwatched()
    with answering(board, lambda _: time.sleep(0.6) or "yes") as asked:
        if framework == "agents":
            from agents import function_tool

            tools = [function_tool(drop, timeout=0.3)]
            run_openai(plan.watch(openai_agent("a", serve(DROP), tools=tools)))
        else:
            from pydantic_ai import Tool

            run(framework, plan, serve(DROP), [Tool(drop, timeout=0.3)])
    assert (ran, len(asked)) == (["users"], 1)


def test_a_hidden_or_renamed_tool_is_known_and_guarded(board, serve, tools, ran):
    need_module("pydantic_ai")
    from dataclasses import replace

    from pydantic_ai import Tool

    async def later(context, definition):
        return replace(definition, name="remove") if context.run_step > 1 else None

    server = serve(TAKE, ("remove", DROP[1]))
    with answering(board, "no") as asked:
        run(
            "pydantic_ai",
            PlanTools(board, approve=[tools[1]]),
            server,
            [Tool(tools[1], prepare=later)],
        )
    assert (ran, asked) == ([], ['remove(name="users")'])


def test_a_rejected_reply_of_a_fallback_is_counted_under_a_budget(board, serve):
    need_module("pydantic_ai")
    from pydantic_ai import Agent, ModelResponse
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    servers = [serve(LOOK), serve()]
    providers = [OpenAIProvider(base_url=server.url, api_key="dummy") for server in servers]

    def is_poor(response: ModelResponse) -> bool:
        return response.text is None

    model = FallbackModel(
        *(OpenAIChatModel(MODEL, provider=p) for p in providers), fallback_on=is_poor
    )
    agent = Agent(model, capabilities=[PlanTools(board, budget=5).pydantic_ai()])
    assert asyncio.run(agent.run("Go")).output == "Finished"
    assert read_logs(board).usage.output_tokens.sum() == output_tokens(*servers) == 40


def test_an_agno_fallback_model_asks_too(board, serve, tools, ran):
    need_module("agno")
    from agno.agent import Agent
    from agno.exceptions import ModelProviderError
    from agno.models.openai import OpenAIChat

    class Down(OpenAIChat):
        def invoke(self, **_):
            raise ModelProviderError("Overloaded", 529)

    spare = OpenAIChat(id=MODEL, base_url=serve(DROP).url, api_key="dummy")
    agent = Agent(model=Down(id=MODEL), fallback_models=[spare], tools=tools, telemetry=False)
    result = PlanTools(board, approve=[tools[1]], timeout=0).watch(agent).run("Go")
    assert (ran, result.status.name, len(board.inbox())) == ([], "cancelled", 1)


def test_a_managed_agent_asks_too(board, serve, tools, ran):
    need_module("smolagents")
    from smolagents import AgentError, OpenAIModel, ToolCallingAgent, tool

    def agent(server, tools, **more):
        model = OpenAIModel(MODEL, api_base=server.url, api_key="dummy")
        return ToolCallingAgent([*map(tool, tools)], model, verbosity_level=-1, **more)

    dba = agent(serve(DROP), tools, name="dba", description="Runs SQL")
    lead = agent(serve(TAKE, ("dba", {"task": "Drop it"})), [], managed_agents=[dba])
    with pytest.raises(AgentError) as error:
        PlanTools(board, approve=[tools[1]], timeout=0).watch(lead).run("Go")
    assert (ran, type(error.value.__cause__), len(board.inbox())) == ([], Stopped, 1)


@pytest.mark.parametrize("watched", [True, False])
def test_a_code_agent_keeps_its_time_limit_but_waiting_is_free(watched, board, tools, ran):
    need_module("smolagents")
    from smolagents import CodeAgent, tool

    model = code_model('drop_table("a")', "import time\ntime.sleep(0.7)", "final_answer(1)")
    options = {"executor_kwargs": {"timeout_seconds": 0.5}, "verbosity_level": -1}
    plan = PlanTools(board, approve=[tools[1]]) if watched else Unwatched()
    drop = tools[1] if watched else nbtasks.approval(tools[1])
    agent = plan.watch(CodeAgent([tool(drop)], model, **options))
    with answering(board, lambda _: time.sleep(0.7) or "yes"):
        agent.run("Go")
    assert [bool(step.error) for step in agent.memory.steps[1:]] == [False, True, False]


def test_the_code_that_a_code_agent_writes_acts_as_an_agent(board):
    need_module("smolagents")
    from smolagents import CodeAgent

    model = code_model('board.reopen("Load")', "final_answer(1)")
    board.pause("Load")
    agent = PlanTools(board).watch(CodeAgent([], model, verbosity_level=-1))
    agent.run("Go", additional_args={"board": board})
    assert "paused by a person" in str(agent.memory.steps[1].error)


def langchain_agent(model, tools, *middleware, **more):
    need_module("langchain")
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    if isinstance(model, ModelServer):
        model = ChatOpenAI(model=MODEL, base_url=model.url, api_key="dummy")
    return create_agent(model, tools, middleware=list(middleware), **more)


def test_no_retry_repeats_an_approved_call(board, serve, ran):
    need_module("langchain")
    from langchain.agents.middleware import ToolRetryMiddleware

    def drop_table(name: str) -> str:
        """Drop a table."""
        ran.append(name)
        raise TimeoutError

    plan, server = PlanTools(board, approve=[drop_table]), serve(DROP)
    retry = ToolRetryMiddleware(initial_delay=0)
    with answering(board, "yes") as asked:
        langchain_agent(server, [drop_table], plan.langchain(), retry).invoke({"messages": "Go"})
    assert (ran, len(asked)) == (["users"], 1)
    assert "not retried" in server.requests[1]["messages"][-1]["content"]


def test_no_middleware_turns_a_stop_into_an_answer(board, serve, monkeypatch):
    need_module("langchain")
    from langchain.agents.middleware import ModelRetryMiddleware

    monkeypatch.delenv("NBTASKS_PRICES")
    retry = ModelRetryMiddleware(initial_delay=0, on_failure="continue")
    with pytest.raises(Stopped, match="no price"):
        langchain_agent(serve(), [], retry, PlanTools(board, budget=1).langchain()).invoke(
            {"messages": "Go"}
        )


def test_an_interrupt_of_langgraph_is_no_error_and_the_run_goes_on(board, serve):
    need_module("langchain")
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    def lookup(ticker: str) -> str:
        """Ask for a price."""
        return interrupt(ticker)

    server = serve(TAKE, LOOK, ("update_task_status", {"task_name": "Load", "status": "done"}))
    agent = langchain_agent(
        server, [lookup], PlanTools(board).langchain(), checkpointer=InMemorySaver()
    )
    for given in ({"messages": "Go"}, Command(resume="12.5")):
        agent.invoke(given, {"configurable": {"thread_id": "1"}})
    columns = ["status", "n_tool_errors", "output_tokens"]
    assert board.tasks[columns].values.tolist() == [["completed", 0, 21 + 22]]


def test_a_cache_hit_is_free(board, serve):
    need_module("langchain")
    from langchain_core.caches import InMemoryCache
    from langchain_openai import ChatOpenAI

    server = serve()
    model = ChatOpenAI(model=MODEL, base_url=server.url, api_key="dummy", cache=InMemoryCache())
    agent = langchain_agent(model, [], PlanTools(board, budget=5).langchain())
    for _ in range(3):
        agent.invoke({"messages": "Go"})
    assert read_logs(board).usage.output_tokens.tolist() == [20]


def test_what_the_reader_of_a_stream_does_is_not_the_agents(board, serve):
    need_module("langchain")
    from langchain_openai import ChatOpenAI

    server, other = serve(TAKE), serve()
    for _ in langchain_agent(server, [], PlanTools(board).langchain()).stream({"messages": "Go"}):
        ChatOpenAI(model=MODEL, base_url=other.url, api_key="dummy").invoke("Translate")
    assert read_logs(board).usage.output_tokens.sum() == output_tokens(server)
