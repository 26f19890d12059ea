"""Each library's real client, called in each way. All return what their caller received."""

import inspect
import json
import os
import sys

from tests.support.model_server import MODEL

# Or they would fetch price lists and send telemetry.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_OFFLINE": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_PROXY": "127.0.0.1",
}
PROMPT, KEY = "Why did sales fall?", "dummy-key-4711"
ASKED = [{"role": "user", "content": PROMPT}]


def go_offline():
    """For a kernel or another process of the test's own, since this cannot be undone."""

    def refuse(event, given):
        if event == "socket.getaddrinfo" and given[0] not in ("127.0.0.1", "localhost"):
            raise OSError(f"Tests stay off the network: {given[0]}")

    os.environ.update(OFFLINE)
    sys.addaudithook(refuse)


async def received(reply, is_streamed, plain=lambda value: value.model_dump()):
    """The reply or its chunks as plain data, from a sync or an async client."""
    if inspect.isawaitable(reply):
        reply = await reply
    if not is_streamed:
        return plain(reply)
    if hasattr(reply, "__aiter__"):
        return [plain(chunk) async for chunk in reply]
    return [plain(chunk) for chunk in reply]


def openai_client(url, is_async=False):
    import openai

    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=url, api_key=KEY)


async def openai_chat(url, is_async, stream):
    create = openai_client(url, is_async).chat.completions.create
    return await received(create(model=MODEL, messages=ASKED, stream=stream), stream)


async def openai_responses(url, is_async, stream):
    create = openai_client(url, is_async).responses.create
    return await received(create(model=MODEL, input=PROMPT, stream=stream), stream)


async def anthropic(url, is_async, stream):
    from anthropic import Anthropic, AsyncAnthropic

    create = (AsyncAnthropic if is_async else Anthropic)(base_url=url, api_key=KEY).messages.create
    return await received(create(model=MODEL, max_tokens=99, messages=ASKED, stream=stream), stream)


def anthropic_on(cloud, **options):
    async def call(url, is_async, stream):
        import anthropic

        kind = getattr(anthropic, f"{'Async' * is_async}Anthropic{cloud}")
        create = kind(base_url=url, **options).messages.create
        reply = create(model=MODEL, max_tokens=99, messages=ASKED, stream=stream)
        return await received(reply, stream)

    return call


def bedrock_client(url):
    import boto3

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY}
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)


async def boto3(url, is_async, stream):
    """It is never async, so those two ways use InvokeModel in place of Converse."""
    client = bedrock_client(url)
    if is_async:
        body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "messages": ASKED})
        invoke = client.invoke_model_with_response_stream if stream else client.invoke_model
        return list(invoke(modelId=MODEL, body=body)["body"])
    given = {"modelId": MODEL, "messages": [{"role": "user", "content": [{"text": PROMPT}]}]}
    if stream:
        return list(client.converse_stream(**given)["stream"])
    return client.converse(**given)["output"]


async def gemini(url, is_async, stream):
    from google import genai

    client = genai.Client(api_key=KEY, http_options={"base_url": url})
    models = client.aio.models if is_async else client.models
    create = models.generate_content_stream if stream else models.generate_content
    try:
        reply = create(model=MODEL, contents=PROMPT)
        return await received(reply, stream, lambda r: r.model_dump(exclude={"sdk_http_response"}))
    finally:
        await client.aio.aclose()


def through_litellm(provider, **options):
    async def call(url, is_async, stream):
        import litellm

        create = litellm.acompletion if is_async else litellm.completion
        where = {"model": f"{provider}/{MODEL}", "api_base": url, "api_key": KEY}
        reply = create(**where, **options, messages=ASKED, stream=stream)
        reply = await reply if is_async else reply
        if stream:
            chunks = [chunk async for chunk in reply] if is_async else list(reply)
            return [chunk.choices[0].delta.content for chunk in chunks]
        return reply.choices[0].message.content

    return call


async def dspy(url, is_async, stream):
    import dspy

    engine = "litellm" if stream else "lm15"  # Its two ways to send. Neither streams here.
    model = dspy.LM(
        f"openai/{MODEL}", model_type="chat", engine=engine, api_base=url, api_key=KEY, cache=False
    )
    return await model.acall(PROMPT) if is_async else model(PROMPT)


async def langgraph(url, is_async, stream):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph

    model = ChatOpenAI(model=MODEL, base_url=url, api_key=KEY, use_responses_api=False)
    builder = StateGraph(MessagesState)
    builder.add_node("ask", lambda state: {"messages": model.invoke(state["messages"])})
    graph, given = builder.add_edge(START, "ask").compile(), {"messages": ASKED}
    if stream:
        chunks = (graph.astream if is_async else graph.stream)(given, stream_mode="messages")
        return await received(chunks, True, lambda pair: pair[0].content)
    state = await graph.ainvoke(given) if is_async else graph.invoke(given)
    return state["messages"][-1].content


async def over_http(url, is_async, stream):
    """With aiohttp or requests, and no SDK."""
    import aiohttp
    import requests

    url, body = (
        f"{url}/chat/completions?key={KEY}",
        {"model": MODEL, "messages": ASKED, "stream": stream},
    )
    if not is_async:
        return list(requests.post(url, json=body, stream=stream).iter_lines())
    async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
        return [line async for line in response.content] if stream else await response.json()


CLIENTS = {
    "openai_chat": openai_chat,
    "openai_responses": openai_responses,
    "anthropic": anthropic,
    "anthropic_bedrock": anthropic_on(
        "Bedrock", aws_access_key=KEY, aws_secret_key=KEY, aws_region="us-east-1"
    ),
    "anthropic_vertex": anthropic_on("Vertex", access_token=KEY, region="global", project_id="p"),
    "boto3": boto3,
    "gemini": gemini,
    "litellm_openai": through_litellm("openai"),
    "litellm_anthropic": through_litellm("anthropic"),
    "litellm_gemini": through_litellm("gemini"),
    "litellm_bedrock": through_litellm("bedrock/converse", aws_region_name="us-east-1"),
    "dspy": dspy,
    "langgraph": langgraph,
    "over_http": over_http,
}
WAYS = [(is_async, stream) for is_async in (False, True) for stream in (False, True)]


def sales(region: str) -> str:
    """Give the sales of a region.

    Args:
        region: Its name.
    """
    return f"{region} fell by 4%"


async def pydantic_ai_agent(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    model = AnthropicModel(MODEL, provider=AnthropicProvider(base_url=url, api_key=KEY))
    async with Agent(model, tools=[sales]).run_stream(PROMPT) as run:
        await run.get_output()


async def langchain_agent(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=MODEL, base_url=url, api_key=KEY, streaming=True)
    await create_agent(model, [sales]).ainvoke({"messages": ASKED})


async def agno_agent(url):
    from agno.agent import Agent
    from agno.models.google import Gemini
    from google import genai

    model = Gemini(id=MODEL, client=genai.Client(api_key=KEY, http_options={"base_url": url}))
    await Agent(model=model, tools=[sales], telemetry=False).arun(PROMPT)


async def smolagents_agent(url):
    from smolagents import OpenAIModel, ToolCallingAgent, tool

    model = OpenAIModel(MODEL, api_base=url, api_key=KEY)
    ToolCallingAgent([tool(sales)], model, verbosity_level=-1).run(PROMPT)


async def openai_agent(url):
    import agents

    model = agents.OpenAIResponsesModel(MODEL, openai_client(url, is_async=True))
    agent = agents.Agent("analyst", model=model, tools=[agents.function_tool(sales)])
    run = agents.Runner.run_streamed(
        agent, PROMPT, run_config=agents.RunConfig(tracing_disabled=True)
    )
    async for _ in run.stream_events():
        pass


# With no adapter.
AGENTS = {
    run.__name__: run
    for run in (pydantic_ai_agent, langchain_agent, agno_agent, smolagents_agent, openai_agent)
}
