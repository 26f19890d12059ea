"""What a request inside a task is charged, and that its caller sees no difference."""

import asyncio
import gc
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from nbtasks import Board, NbtasksError, Stopped, read_logs
from nbtasks.core.errors import NbtasksWarning
from nbtasks.meter import exchange
from tests.support import person
from tests.support.browser import wait_until
from tests.support.metered import (
    ask,
    chat,
    client,
    cost_of,
    httpx,
    log_text,
    records,
    tokens_on,
    total_of,
)
from tests.support.model_server import MODEL, ModelServer

FIRST = [400, 20, 600]


def answering(reply, url, body, **headers):
    """One request to a host that answers in this process."""
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=reply, headers=headers))
    return httpx.Client(transport=transport).post(url, json=body)


def open_stream(server, **more):
    url = f"{server.url}/v1/chat/completions"
    return client.send(
        client.build_request("POST", url, json=chat("Hi", stream=True, **more)), stream=True
    )


@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_a_budget_counts_the_servers_tokens_and_changes_no_reply(board, stream, is_gzipped):
    with ModelServer(is_gzipped=is_gzipped) as server:
        plain = ask(server, stream=stream).content
    with ModelServer(is_gzipped=is_gzipped) as server, board.track("Ask", budget=5):
        reply = ask(server, stream=stream)
    assert reply.content == plain
    assert reply.elapsed.total_seconds() > 0
    assert tokens_on(board) == FIRST
    assert board.tasks.cost_usd.sum() == pytest.approx(cost_of(server.billed))
    assert read_logs(board).usage.cost_usd.sum() == pytest.approx(cost_of(server.billed))


def test_only_a_budget_asks_for_usage_and_a_caller_that_asks_gets_it(board):
    with ModelServer() as server:
        with board.track("Free"):
            ask(server, stream=True)
        with board.track("Limited", budget=5):
            hidden = ask(server, stream=True, stream_options={"other": 1})
            shown = ask(server, stream=True, stream_options={"include_usage": True})
    assert server.requests[0] == chat("Hello", stream=True)
    assert server.requests[1]["stream_options"] == {"other": 1, "include_usage": True}
    assert ("usage" in hidden.text, "usage" in shown.text) == (False, True)
    assert tokens_on(board, "Limited") == total_of(server.billed[1:])


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_usage_chunk_is_hidden_wherever_the_stream_is_split(board, size, newline):
    chunks = [
        {"choices": [], "filter": 1},
        {"choices": [{"delta": {"content": 'é "choices": []'}}]},
    ]
    shown = ": alive\n\n" + "".join(
        f"data: {json.dumps(c, ensure_ascii=False)}\n\n" for c in chunks
    )
    usage = 'data: {"choices":[],"usage":{"prompt_tokens":3,"completion_tokens":2}}\n\n'
    data = f"{shown}{usage}data: [DONE]".replace("\n", newline).encode()
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    own = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, content=pieces)))
    with board.track("Ask", budget=5):
        reply = own.post("http://model/chat/completions", json=chat("Hi", stream=True))
    assert reply.text == f"{shown}data: [DONE]".replace("\n", newline)
    assert tokens_on(board) == [3, 2, 0]
    assert "dropped" not in log_text()


def test_a_server_that_rejects_our_option_gets_the_callers_request_and_no_second_one(board):
    with ModelServer(faults=[422]) as server, pytest.raises(Stopped, match="no usage"):  # noqa: SIM117
        with board.track("Ask", budget=5):
            assert "Finished" in ask(server, stream=True).text
            ask(server)
    assert server.requests == [chat("Hello", stream=True)]


def test_errors_are_free_and_a_retry_or_a_redirect_counts_once(board):
    with ModelServer(faults=[429, 500, "redirect"]) as server, board.track("Ask", budget=5):
        assert [ask(server).status_code for _ in range(3)] == [429, 500, 200]
        refusing = httpx.MockTransport(lambda _: (_ for _ in ()).throw(httpx.ConnectError("No")))
        with pytest.raises(httpx.ConnectError):
            httpx.Client(transport=refusing).post(
                "http://model/chat/completions", json=chat("Hello")
            )
        answering({"error": {"message": "Busy"}}, "http://model/chat/completions", chat("Hello"))
        ask(server)
    assert tokens_on(board) == total_of(server.billed)
    assert list(read_logs(board).messages.text) == ["Hello", "Finished", "Finished"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_dropped_reply_fails_as_ever_and_costs_its_reservation(board, stream):
    with ModelServer(faults=[None, "drop"]) as server, board.track("Ask", budget=5):
        ask(server)
        with pytest.raises(httpx.RemoteProtocolError):
            ask(server, stream=stream)
    assert board.tasks.cost_usd.sum() == pytest.approx(2 * cost_of([FIRST]))
    assert read_logs(board).usage.cost_usd.sum() == pytest.approx(2 * cost_of([FIRST]))


@pytest.mark.parametrize("way", ["timeout", "cancellation"])
def test_a_reply_that_is_not_waited_for_costs_its_reservation(board, way):
    async def cancel(url):
        async with httpx.AsyncClient() as own:
            request = asyncio.create_task(own.post(url, json=chat("Hi")))
            await asyncio.to_thread(arrived.wait)
            request.cancel()
            await request

    arrived, over = threading.Event(), threading.Event()
    with ModelServer() as server, board.track("Ask", budget=5):
        ask(server)
        server.edit, url = lambda *_: (arrived.set(), over.wait()), f"{server.url}/chat/completions"
        with pytest.raises((httpx.ReadTimeout, asyncio.CancelledError)):
            if way == "timeout":
                client.post(url, json=chat("Hi"), timeout=httpx.Timeout(30, read=0.05))
            else:
                asyncio.run(cancel(url))
        over.set()
    assert board.tasks.cost_usd.sum() == pytest.approx(2 * cost_of([FIRST]))


@pytest.mark.parametrize("way", ["loop", "asyncio"])
def test_streams_that_are_opened_before_any_is_read_keep_to_the_budget(board, way):
    async def gather(url):
        async with httpx.AsyncClient() as own:
            request = own.build_request("POST", url, json=chat("Hi", stream=True))
            await asyncio.gather(*(own.send(request, stream=True) for _ in range(20)))

    with ModelServer() as server:
        with pytest.raises(Stopped), board.track("Ask", budget=0.02, timeout=0):
            if way == "loop":
                _ = [open_stream(server) for _ in range(20)]
            else:
                asyncio.run(gather(f"{server.url}/chat/completions"))
        assert len(server.requests) == 4
    assert board.tasks.cost_usd.sum() == pytest.approx(cost_of(server.billed), rel=0.1)


def test_the_time_that_a_request_is_held_is_not_its_tools(board):
    def raise_budget(_):
        held_at.append(time.time())
        return "5"

    held_at, done = [], {"role": "tool", "tool_call_id": "c0-0", "content": "3 rows"}
    with ModelServer([("look", {})]) as server, person.answering(board, raise_budget):  # noqa: SIM117
        with board.track("Ask", budget=0.001):
            ask(server, messages=[ask(server).json()["choices"][0]["message"], done])
    assert records("result")[0]["time"] < held_at[0]
    assert list(read_logs(board).tool_calls.outcome) == ["ok"]


def test_a_stream_that_is_read_ahead_is_unchanged(board):
    def two_streams():
        with ModelServer(is_gzipped=True) as server:
            return [list(one.iter_lines()) for one in (open_stream(server), open_stream(server))]

    with board.track("Ask", budget=5):
        metered = two_streams()
    assert metered == two_streams()


def test_a_budget_that_cannot_count_stops_every_later_subtask(board):
    with ModelServer(edit=lambda reply, _: reply.pop("usage")) as server:
        with board.track("All", budget=5):
            for n in range(5):
                with suppress(Stopped), board.track(f"Part {n}"):
                    ask(server)
        assert len(server.requests) == 1


@pytest.mark.parametrize("answer", ["no", "1"])
def test_a_budget_is_asked_about_again_once_it_has_changed_or_started_afresh(board, answer):
    task = board.add("Ask", budget=0.001)
    with ModelServer() as server:
        for _ in range(2):
            with pytest.raises(Stopped), board.track(task, timeout=0):
                ask(server), ask(server)
            (request,) = board.inbox()
            board.answer(request, answer)
            if answer == "no":
                board.complete(task)
            else:
                board.update(task, budget=0.001)


def test_a_stream_that_is_closed_unread_costs_its_reservation(board):
    with ModelServer() as server, board.track("Ask", budget=5):
        ask(server)
        open_stream(server).close()
    assert board.tasks.cost_usd.sum() == pytest.approx(2 * cost_of([FIRST]))


def test_a_stream_left_open_costs_its_reservation_until_it_is_read(board):
    with ModelServer() as server:
        with board.track("Ask", budget=5):
            ask(server)
            left = open_stream(server)
        assert board.tasks.cost_usd.sum() == pytest.approx(2 * cost_of([FIRST]))
        left.read()
    assert board.tasks.cost_usd.sum() == pytest.approx(cost_of(server.billed))
    assert tokens_on(board) == total_of(server.billed)


def test_a_stream_that_the_collector_closes_is_charged_in_another_thread(board, monkeypatch):
    charged, charge, threads = threading.Event(), exchange.Exchange._charge, []

    def noting(*given):
        charge(*given)
        threads.append(threading.get_ident())
        charged.set()

    with ModelServer() as server, board.track("Ask", budget=5):
        ask(server)
        monkeypatch.setattr(exchange.Exchange, "_charge", noting)
        cycle = [open_stream(server)]
        cycle.append(cycle)
        del cycle
        gc.collect()
        assert charged.wait(30)
    assert threads != [threading.get_ident()]
    assert board.tasks.cost_usd.sum() == pytest.approx(2 * cost_of([FIRST]))


def test_a_reply_that_is_collected_with_its_board_is_still_charged(monkeypatch):
    monkeypatch.setenv("NBTASKS_LEASE_SECONDS", "1")
    earlier = set(threading.enumerate())
    with ModelServer() as server, Board().track("Ask"):
        request = client.build_request("POST", f"{server.url}/chat/completions", json=chat("Hi"))
        cycle = [client.send(request, stream=True).iter_bytes()]
        while not next(cycle[0]).endswith(b"}"):
            pass
    cycle.append(cycle)
    wait_until(lambda: earlier.issuperset(threading.enumerate()))  # Ours keep the board.
    del cycle
    gc.collect()
    wait_until(lambda: tokens_on(Board()) == FIRST)


def test_a_request_inside_its_callers_open_stream_does_not_wait_for_it(board):
    with ModelServer() as server, board.track("Ask", budget=5, timeout=0):
        outer = open_stream(server)
        ask(server)
        outer.read()
    assert tokens_on(board) == total_of(server.billed)


@pytest.mark.parametrize("way", ["threads", "asyncio"])
def test_fifty_requests_at_once_pass_a_budget_by_at_most_one_reply(board, way):
    def same_usage(reply, events):
        reply["usage"] = {"prompt_tokens": 0, "completion_tokens": 1000}  # Ten cents.

    async def gather(url):
        async with httpx.AsyncClient() as own, asyncio.TaskGroup() as group:
            for _ in range(50):
                group.create_task(own.post(f"{url}/chat/completions", json=chat("Hi")))

    with ModelServer(edit=same_usage) as server, pytest.raises(Stopped):  # noqa: SIM117
        with board.track("Ask", budget=0.95, timeout=0), ThreadPoolExecutor(50) as pool:
            if way == "threads":
                list(pool.map(lambda _: ask(server), range(50)))
            else:
                asyncio.run(gather(server.url))
    assert len(server.requests) == 10


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("http://chat/channels/1/messages", {"content": "Hello"}),
        ("http://model/v1/messages/count_tokens", chat("Hello")),
        ("http://survey/forms/7/responses", {"answers": [1]}),
        ("http://bakery/v1/batches", {"loaves": 12}),
        ("http://serving/v1/models/churn:predict", {"instances": [1]}),
        ("http://model/publishers/anthropic/models/count-tokens:rawPredict", chat("Hello")),
        ("http://model/model/claude/count-tokens", chat("Hello")),
        ("http://model/v1/files?then=/chat/completions", chat("Hello")),
    ],
)
def test_other_traffic_is_neither_held_nor_logged(board, url, body):
    with board.track("Ask"):
        assert answering({"usage": {"input_tokens": 5}}, url, body).status_code == 200
    assert not records("request")


def test_a_request_outside_any_task_is_left_alone(board):
    with ModelServer() as server:
        with board.track("Ask", budget=5):
            ask(server)
        ask(server, "Private", stream=True)
    assert tokens_on(board) == FIRST
    assert "stream_options" not in server.requests[1] and "Private" not in log_text()


def test_a_fault_in_our_reading_spares_the_request_and_stops_the_next(board, monkeypatch):
    monkeypatch.setattr(exchange, "read_reply", lambda *_: 1 / 0)
    with ModelServer() as server, pytest.raises(Stopped), board.track("Ask", budget=5):
        with pytest.warns(NbtasksWarning, match="ZeroDivisionError"):
            assert ask(server).json()["id"] == "reply-0"
        ask(server)
    assert len(server.requests) == 1


def used(given, made, **more):
    return {"prompt_tokens": given, "completion_tokens": made, **more}


def claude(model="claude-sonnet-4-6", **more):
    return {"model": model, "usage": {"input_tokens": 1000, "output_tokens": 1000, **more}}


OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com/v1/messages"
CHAT = f"{OPENAI}/chat/completions"
ADVISOR = {
    "type": "advisor_message",
    "model": "claude-opus-4-8",
    "input_tokens": 0,
    "output_tokens": 1000,
}
GOOGLE = "https://generativelanguage.googleapis.com/v1beta"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
BILLS = {
    "legacy_completion": (
        f"{OPENAI}/completions",
        {"model": "gpt-3.5-turbo-instruct", "usage": used(1000, 1000), "choices": [{"text": "a"}]},
        0.0035,
    ),
    "spoken_reply": (
        CHAT,
        {
            "model": "gpt-audio",
            "usage": used(1000, 1000, completion_tokens_details={"audio_tokens": 900}),
        },
        0.0025 + 0.001 + 0.0576,
    ),
    "image": (
        f"{OPENAI}/images/generations",
        {
            "model": "gpt-image-1.5",
            "data": [],
            "usage": {
                "input_tokens": 1000,
                "input_tokens_details": {"image_tokens": 500},
                "output_tokens": 1000,
            },
        },
        0.0025 + 0.004 + 0.032,
    ),
    "gemini_image": (
        f"{GOOGLE}/models/gemini-2.5-flash-image:generateContent",
        {
            "usageMetadata": {
                "candidatesTokenCount": 1300,
                "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1290}],
            }
        },
        0.0387 + 0.000025,
    ),
    "gemini_embeddings": (
        f"{VERTEX}/google/models/gemini-embedding-001:predict",
        {"predictions": [{"embeddings": {"statistics": {"token_count": 500_000}}}] * 2},
        0.15,
    ),
    "interaction": (
        f"{GOOGLE}/interactions",
        {"usage": {"total_input_tokens": 1000, "total_thought_tokens": 1000}},
        0.11,
    ),
    "mistral_on_vertex": (f"{VERTEX}/mistralai/models/m:rawPredict", {"usage": used(0, 10)}, 0.001),
    "priority": (
        CHAT,
        {"model": "gpt-5", "service_tier": "priority", "usage": used(40_000, 5_000)},
        0.2,
    ),
    "reasoning_apart": (CHAT, {"model": MODEL, "usage": used(1000, 10, total_tokens=2000)}, 0.11),
    "deepseek_cache": (
        CHAT,
        {"model": MODEL, "usage": used(1000, 0, prompt_cache_hit_tokens=1000)},
        0.001,
    ),
    "servers_own_name": (CHAT, {"model": "/weights/v2", "usage": used(1000, 0)}, 0.01),
    "gateway": (CHAT, {"model": "any", "usage": used(9, 9, cost=0.04)}, 0.04),
    "gateway_own_key": (
        CHAT,
        {
            "usage": used(
                9, 9, cost=0.01, is_byok=True, cost_details={"upstream_inference_cost": 0.2}
            )
        },
        0.21,
    ),
    "host": (
        "https://api.groq.com/openai/v1/chat/completions",
        {"model": "llama-3.3-70b-versatile", "usage": used(1_000_000, 0)},
        0.59,
    ),
    "embeddings": (
        f"{OPENAI}/embeddings",
        {"model": "text-embedding-3-small", "usage": {"total_tokens": 10**6}},
        0.02,
    ),
    "fast": (ANTHROPIC, claude("claude-opus-4-8", speed="fast"), 0.06),
    "searches": (ANTHROPIC, claude(server_tool_use={"web_search_requests": 10}), 0.118),
    "hourly_cache": (
        ANTHROPIC,
        claude(
            cache_creation_input_tokens=1000, cache_creation={"ephemeral_1h_input_tokens": 1000}
        ),
        0.024,
    ),
    "advisor": (
        ANTHROPIC,
        claude(iterations=[{"type": "message", "output_tokens": 1000}, ADVISOR]),
        0.043,
    ),
    "gemini_thinking": (
        f"https://generativelanguage.googleapis.com/v1beta/models/{MODEL}:generateContent",
        [
            {
                "usageMetadata": {"promptTokenCount": 1000, "thoughtsTokenCount": 10_000},
                "candidates": [{"finishReason": "STOP"}],
            }
        ],
        1.01,
    ),
}


@pytest.mark.parametrize("case", BILLS)
def test_the_task_and_the_log_show_the_providers_bill(board, case):
    url, reply, dollars = BILLS[case]
    with board.track("Ask", budget=5):
        answering(reply, url, {"contents": []} if "gemini" in case else chat("Hello"))
    assert board.tasks.cost_usd.sum() == pytest.approx(dollars)
    assert read_logs(board).usage.cost_usd.sum() == pytest.approx(dollars)


def test_a_litellm_proxy_states_its_cost_in_a_header(board):
    with board.track("Ask"):
        answering({"usage": used(9, 9)}, CHAT, chat("Hello"), **{"x-litellm-response-cost": "0.5"})
    assert board.tasks.cost_usd.sum() == 0.5


@pytest.mark.parametrize(("profile", "dollars"), [("us", 0.0198), ("global", 0.018)])
def test_bedrock_prices_the_profile_that_was_asked_for(board, profile, dollars):
    model = f"{profile}.anthropic.claude-sonnet-4-5-20250929-v1%3A0"
    url = f"{BEDROCK}/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Ainference-profile%2F{model}/invoke"
    with board.track("Ask", budget=5):
        answering(claude("claude-sonnet-4-5-20250929"), url, {"anthropic_version": "1"})
    assert board.tasks.cost_usd.sum() == pytest.approx(dollars)


def test_bedrock_states_any_models_tokens_in_headers(board):
    url, counts = f"{BEDROCK}/amazon.titan-embed-text-v2:0/invoke", "x-amzn-bedrock-{}-token-count"
    with board.track("Ask", budget=5):
        answering({"embedding": [0.5]}, url, {"inputText": "a"}, **{counts.format("input"): "1000"})
    assert board.tasks.cost_usd.sum() == pytest.approx(0.00002)


def test_a_form_names_its_model(board):
    usage = {
        "input_tokens": 1000,
        "output_tokens": 100,
        "input_token_details": {"audio_tokens": 1000},
    }
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json={"usage": usage}))
    form = {"data": {"model": "gpt-4o-transcribe"}, "files": {"file": b"\xff\0"}}
    with board.track("Ask", budget=5):
        httpx.Client(transport=transport).post(f"{OPENAI}/audio/transcriptions", **form)
    assert board.tasks.cost_usd.sum() == pytest.approx(0.007)


def test_recording_usage_keeps_no_words(board, monkeypatch):
    monkeypatch.setenv("NBTASKS_RECORD", "usage")
    with ModelServer([("lookup", {"ticker": "ACME"})]) as server, board.track("Ask"):
        ask(server, "Private")
        ask(server, "Private")
    assert tokens_on(board) == total_of(server.billed)
    assert [word for word in ("Private", "ACME", "Finished") if word in log_text()] == []
    assert list(read_logs(board).tool_calls.tool) == ["lookup"]


def test_recording_off_meters_nothing_and_refuses_a_budget(board, monkeypatch):
    monkeypatch.setenv("NBTASKS_RECORD", "off")
    with ModelServer() as server:
        with board.track("Ask"):
            ask(server)
        with pytest.raises(NbtasksError, match="NBTASKS_RECORD"), board.track("Limited", budget=1):
            ask(server)
    assert (len(server.requests), log_text()) == (1, "")


def test_a_broken_price_file_stops_a_budget_and_spares_other_requests(board, home):
    (home / "prices.json").write_text("{")
    with ModelServer() as server:
        with pytest.raises(Stopped, match="NBTASKS_PRICES"), board.track("Limited", budget=1):
            ask(server)
        with board.track("Free"), pytest.warns(NbtasksWarning, match="NBTASKS_PRICES"):
            ask(server)
    assert (len(server.requests), tokens_on(board)) == (1, FIRST)
