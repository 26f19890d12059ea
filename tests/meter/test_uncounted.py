"""Paid requests whose cost cannot be read: they wait on a pause, and a budget refuses them."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from nbtasks import PlanTools, Stopped, read_logs
from nbtasks.cli.main import main
from tests.support.browser import wait_until
from tests.support.metered import ask, cost_of, httpx, records
from tests.support.model_clients import KEY, bedrock_client
from tests.support.model_server import MODEL, ModelServer
from tests.support.needs import need_module

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
FILE = ("a.wav", b"\xff")


class Clients:
    """The real SDKs, before a host that accepts anything."""

    def __init__(self):
        self.sent = []

    def _http(self, library):
        def accept(request):
            self.sent.append(request)
            return library.Response(200, json={"name": "a"})

        return library.Client(transport=library.MockTransport(accept))

    @property
    def openai(self):
        return need_module("openai").OpenAI(
            api_key=KEY, http_client=self._http(need_module("httpx2"))
        )

    @property
    def anthropic(self):
        http = self._http(need_module("httpx2"))
        return need_module("anthropic").Anthropic(api_key=KEY, http_client=http)

    def google(self, **more):
        options = {"httpx_client": self._http(httpx)}
        self.kept = need_module("google.genai").Client(api_key=KEY, http_options=options, **more)
        return self.kept


REQUESTS = {
    "speech": lambda c: c.openai.audio.speech.create(model=MODEL, input="Hi", voice="ash"),
    "translation": lambda c: c.openai.audio.translations.create(model=MODEL, file=FILE),
    "video": lambda c: c.openai.post("/videos", body={"prompt": "A cat"}, cast_to=object),
    "tuning": lambda c: c.openai.fine_tuning.jobs.create(model=MODEL, training_file="f"),
    "openai_batch": lambda c: c.openai.batches.create(
        completion_window="24h", endpoint="/v1/responses", input_file_id="f"
    ),
    "anthropic_batch": lambda c: c.anthropic.messages.batches.create(requests=[]),
    "gemini_batch": lambda c: c.google().batches.create(model=MODEL, src="files/f"),
    "veo": lambda c: c.google(vertexai=True).models.generate_videos(
        model=MODEL, source={"prompt": "A cat"}
    ),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_budget_refuses_it_unsent_and_otherwise_the_cost_is_a_lower_bound(board, name, capsys):
    clients = Clients()
    with pytest.raises(Stopped, match="cannot be counted") as stop, board.track("Few", budget=5):
        REQUESTS[name](clients)
    assert (stop.value.code, clients.sent) == ("no_usage", [])
    with ModelServer() as server, board.track("Free"):
        ask(server)
        REQUESTS[name](clients)
    assert len(clients.sent) == 1
    assert board.tasks.cost_usd.sum() == pytest.approx(cost_of(server.billed))
    assert read_logs(board).sessions.is_partial.any()
    main(["show", "Free"])
    assert "≥" in capsys.readouterr().out


def test_only_the_task_that_had_it_is_a_lower_bound_in_the_logs(board):
    def work(steps):
        for step in steps.split():
            ask(server) if step == "ask" else REQUESTS["speech"](Clients())

    with ModelServer() as server:
        board.map(
            work, ["ask", "speak ask", "speak", "ask speak", "ask ask"], subject=str, version="1"
        )
    tasks = read_logs(board).tasks.set_index("subject")
    assert list(tasks.index[tasks.cost_usd.isna()]) == ["speak"]
    assert list(tasks.index[tasks.is_partial]) == ["speak ask", "ask speak"]


@contextmanager
def socket_server():
    """Yields its base URL and the messages that it got. It answers each with a whole response."""
    got = []

    def answer(connection):
        for message in connection:
            got.append(json.loads(message))
            connection.send(json.dumps({"type": "response.completed", "response": {"id": "r"}}))

    with need_module("websockets.sync.server").serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}/v1", got


def talk(url, api="realtime", is_async=False):
    """Two turns on one of OpenAI's sockets."""
    openai, options = need_module("openai"), {"api_key": KEY, "websocket_base_url": url}
    named = {"model": MODEL} if api == "realtime" else {}

    async def talk_async():
        async with getattr(openai.AsyncOpenAI(**options), api).connect(**named) as connection:
            for _ in range(2):
                await connection.send({"type": "response.create"})
                await connection.recv_bytes()

    if is_async:
        asyncio.run(talk_async())
        return
    with getattr(openai.OpenAI(**options), api).connect(**named) as connection:
        for _ in range(2):
            connection.send({"type": "response.create"})
            connection.recv_bytes()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("api", ["realtime", "responses"])
def test_a_socket_is_refused_by_a_budget_and_is_otherwise_one_uncounted_reply(board, api, is_async):
    with socket_server() as (url, got):
        with pytest.raises(Stopped, match="cannot be counted"), board.track("Few", budget=5):
            talk(url, api, is_async)
        assert got == []
        with board.track("Free"):
            talk(url, api, is_async)
    assert (len(got), [reply.get("usage") for reply in records("reply")]) == (2, [None])


def test_another_services_socket_is_left_alone(board):
    connect = need_module("websockets.sync.client").connect
    with socket_server() as (url, got), board.track("Few", budget=5):  # noqa: SIM117
        with connect(url.replace("/v1", "/realtime")) as connection:
            connection.send("1")
            connection.recv()
    assert (got, records("request")) == ([1], [])


@pytest.mark.parametrize("way", ["socket", "batch"])
def test_a_pause_holds_it(board, way):
    def work():
        with board.track(task):
            ask(server)
            board.pause(task)
            talk(url) if way == "socket" else REQUESTS["openai_batch"](clients)

    need_module("openai")  # In the thread, a skip would be lost.
    task, clients = board.add("Ask"), Clients()
    with socket_server() as (url, got), ModelServer() as server, ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        wait_until(lambda: board[task.id].status == "paused")
        with pytest.raises(TimeoutError):
            working.result(1)
        assert got + clients.sent == []
        board.start(task)
        working.result()
        assert got + clients.sent != []


def test_an_agent_that_reports_its_replies_may_use_a_socket_under_a_budget(board):
    board.add("Ask")
    plan = PlanTools(board, budget=5)

    def model_over_a_socket():
        plan.before_request(MODEL)
        talk(url, "responses")
        plan.record_reply(MODEL, input_tokens=400, output_tokens=20)

    with socket_server() as (url, got), board.track("Outer", budget=5):
        model_over_a_socket()
        model_over_a_socket()
    usage = read_logs(board).usage
    assert (len(got), list(usage.input_tokens)) == (4, [400, 400])


@pytest.mark.parametrize("stream", [False, True])
def test_the_calls_of_a_converse_loop_are_logged(board, stream):
    use = {"toolUseId": "c0", "name": "sales", "input": {"region": "north"}}
    result = {"toolUseId": "c0", "content": [{"json": {"fell": 4}}], "status": "error"}
    messages = [
        {"role": "user", "content": [{"text": "Why?"}]},
        {"role": "assistant", "content": [{"toolUse": use}]},
        {"role": "user", "content": [{"toolResult": result}]},
    ]
    need_module("boto3")
    with ModelServer([("sales", use["input"])]) as server, board.track("Ask"):
        client = bedrock_client(server.url)
        for sent in (messages[:1], messages):
            if stream:
                list(client.converse_stream(modelId=MODEL, messages=sent)["stream"])
            else:
                client.converse(modelId=MODEL, messages=sent)
    assert [(call["tool"], call["input"]) for call in records("call")] == [("sales", use["input"])]
    assert [(r["outcome"], r["output"]) for r in records("result")] == [("failed", '{"fell": 4}')]
