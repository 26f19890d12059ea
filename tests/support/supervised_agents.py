"""A supervised agent of each framework, on its real model class. `form` says how it is run."""

import asyncio
import os

MODEL = "scripted-1"
os.environ.update(AGNO_TELEMETRY="false", LANGSMITH_TRACING="false", HF_HUB_OFFLINE="1")
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1")


def code_model(*blocks):
    """For smolagents' `CodeAgent`: it replies with each of these blocks of code in turn."""
    from smolagents import ChatMessage, Model, TokenUsage

    left = iter(blocks)

    class Scripted(Model):
        def generate(self, *_, **__):
            code = f"<code>{next(left)}</code>"
            return ChatMessage("assistant", code, token_usage=TokenUsage(9, 1))

    return Scripted(model_id=MODEL)


class Unwatched:
    """Stands in for `PlanTools` where an agent is to have none."""

    def watch(self, agent):
        return agent

    def pydantic_ai(self):
        from pydantic_ai.capabilities import AbstractCapability

        return type("Nothing", (AbstractCapability,), {})()

    def langchain(self):
        from langchain.agents.middleware import AgentMiddleware

        return AgentMiddleware()


def tools(ran, form):
    def lookup(ticker: str) -> str:
        """Look up a price.

        Args:
            ticker: The stock.
        """
        ran.append(ticker)
        if ticker == "INTERRUPT":
            raise KeyboardInterrupt
        return "12.5"

    def drop_table(name: str) -> str:
        """Drop a table.

        Args:
            name: The table.
        """
        ran.append(name)
        return "Dropped"

    if "async-tool" in form:
        doc = drop_table.__doc__

        async def drop_table(name: str) -> str:
            ran.append(name)
            return "Dropped"

        drop_table.__doc__ = doc
    return [lookup, drop_table]


async def pydantic_ai(plan, url, tools, form):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def read(_, events):
        async for _ in events:
            pass

    kind = OpenAIResponsesModel if "responses" in form else OpenAIChatModel
    model = kind(MODEL, provider=OpenAIProvider(base_url=url, api_key="dummy"))
    if "anthropic" in form:
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        model = AnthropicModel(MODEL, provider=AnthropicProvider(base_url=url, api_key="dummy"))
    agent = Agent(model, tools=tools, capabilities=[plan.pydantic_ai()])
    await agent.run("Go", event_stream_handler=read if "stream" in form else None)


async def langchain(plan, url, tools, form):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    streams = {"streaming": "stream" in form, "stream_usage": "no-usage" not in form}
    api = {"use_responses_api": "responses" in form}
    model = ChatOpenAI(model=MODEL, base_url=url, api_key="dummy", **streams, **api)
    agent = create_agent(model, tools, middleware=[plan.langchain()])
    given = {"messages": [("user", "Go")]}
    agent.invoke(given) if "blocking" in form else await agent.ainvoke(given)


async def agents(plan, url, tools, form):
    from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, Runner, function_tool
    from agents.models.openai_responses import OpenAIResponsesModel
    from openai import AsyncOpenAI

    kind = OpenAIResponsesModel if "responses" in form else OpenAIChatCompletionsModel
    model = kind(MODEL, AsyncOpenAI(base_url=url, api_key="dummy"))
    settings = ModelSettings(include_usage="no-usage" not in form)
    agent = Agent("a", model=model, model_settings=settings, tools=[*map(function_tool, tools)])
    agent = plan.watch(agent)
    if "stream" in form:
        async for _ in Runner.run_streamed(agent.clone(), "Go", max_turns=20).stream_events():
            pass
    else:
        await Runner.run(agent, "Go", max_turns=20)


async def agno(plan, url, tools, form):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat, OpenAIResponses

    kind = OpenAIResponses if "responses" in form else OpenAIChat
    model = kind(id=MODEL, base_url=url, api_key="dummy")
    if "anthropic" in form:
        from agno.models.anthropic import Claude

        model = Claude(id=MODEL, api_key="dummy", client_params={"base_url": url})
    agent = plan.watch(Agent(model=model, tools=tools, telemetry=False))
    if "blocking" in form:
        list(agent.run("Go", stream=True)) if "stream" in form else agent.run("Go")
    elif "stream" in form:
        async for _ in agent.arun("Go", stream=True):
            pass
    else:
        await agent.arun("Go")


async def smolagents(plan, url, tools, form):
    from smolagents import OpenAIModel, ToolCallingAgent, tool

    model = OpenAIModel(MODEL, api_base=url, api_key="dummy")
    options = {"stream_outputs": "stream" in form, "verbosity_level": -1}
    agent = plan.watch(ToolCallingAgent([*map(tool, tools)], model, **options))
    agent.run("Go") if "blocking" in form else await asyncio.to_thread(agent.run, "Go")


async def run(framework, plan, url, ran, form=""):
    await globals()[framework](plan, url, tools(ran, form), form)
