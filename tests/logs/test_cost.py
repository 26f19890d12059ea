"""Every billed quantity counts once, at its own model and rate."""

import itertools
import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from nbtasks import read_logs
from nbtasks.core.errors import InvalidInput
from nbtasks.meter.prices import Terms, host_at, reply_cost
from tests.support.logs_builder import MODEL, REPLY_COST, USAGE, Session, write_lines

NOW = datetime(2026, 12, 30, tzinfo=UTC).timestamp()
COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
NEW_MODEL = "claude-opus-9"
# `USAGE` at $4, $20, $0.20 and $5 a million, which are the proportions of the newest Opus.
NEW_COST = 0.00324


def asked(model=MODEL, name="s1"):
    session = Session(name, model=model)
    session.prompt("Weigh the crates")
    return session


def costs(session, **options):
    return list(read_logs(session.records, **options).usage.cost_usd)


def bill(session, cost, replies=1, name=NEW_MODEL, searches=0, **fields):
    used = {"inputTokens": 10, "outputTokens": 100, "cacheReadInputTokens": 1000}
    used = {key: n * replies for key, n in (used | {"cacheCreationInputTokens": 200}).items()}
    used |= {"costUSD": cost, "webSearchRequests": searches}
    session.add("cost-state", modelUsage={name: used}, **fields)


def run(kind, **fields):
    return {"type": kind, "input_tokens": 1000, "output_tokens": 200, **fields}


@pytest.mark.parametrize(
    ("model", "usage", "cost"),
    [
        ("claude-opus-4-6", {"speed": "fast"}, 6 * REPLY_COST),
        ("claude-opus-4-8", {"speed": "fast"}, 2 * REPLY_COST),
        ("claude-opus-4-8", {"speed": "fast", "inference_geo": "us"}, 2.2 * REPLY_COST),
        (MODEL, {"speed": "standard", "inference_geo": "not_available"}, REPLY_COST),
        (
            MODEL,
            {"inference_geo": "us", "server_tool_use": {"web_search_requests": 3}},
            1.1 * REPLY_COST + 0.03,
        ),
        ("databricks-claude-opus-4-6", {}, REPLY_COST),
        ("claude-opus-4@20250514", {}, 3 * REPLY_COST),
        ("claude-4.5-sonnet", {}, 0.6 * REPLY_COST),
    ],
)
def test_extras_count_once_however_many_lines_repeat_them(model, usage, cost):
    session = asked(model)
    session.add("assistant", message=session.reply(**usage)["message"])
    assert costs(session) == pytest.approx([cost])


@pytest.mark.parametrize(
    ("runs", "extra"),
    [
        ([run("message"), run("message")], []),
        ([run("message"), run("advisor_message", model="claude-sonnet-4-6")], [0.006]),
        ([run("compaction"), run("message")], [0.01]),
        ([run("advisor_message"), run("message"), run("advisor_message")], [0.01, 0.01]),
        ([run("message", model="claude-sonnet-4-6"), run("fallback_message")], [0.006]),
        ([run("message", output_tokens=0), run("fallback_message")], []),
    ],
)
def test_runs_outside_a_replys_usage_are_rows_of_their_own(runs, extra):
    session = asked()
    session.add("assistant", message=session.reply(iterations=runs)["message"])
    assert costs(session) == pytest.approx([REPLY_COST, *extra])


def test_a_relays_one_message_id_is_many_replies_also_in_a_growing_file(tmp_path):
    session = asked()
    for step in range(3):
        call = session.ask("Bash", {"command": "ls"})
        message = session.records[-1]["message"]
        message.update(id="relay", usage=USAGE | {"input_tokens": 10 + step})
        session.answer(call)
        session.add("assistant", message=message | {"content": []})  # The same reply goes on.
        session.answer(session.ask("Read", {"file_path": "a"}))
        session.records[-2]["message"].update(id="relay", usage=message["usage"])
        usage = read_logs(write_lines(tmp_path / "s1.jsonl", session.records)).usage
        assert list(usage.input_tokens) == [10, 11, 12][: step + 1]
    session.prompt("Again")
    session.add("assistant", message=message | {"content": []})
    assert len(costs(session)) == 4


def test_an_unlisted_model_takes_its_rate_but_no_tokens_from_the_client():
    session = asked(NEW_MODEL)
    session.reply()
    bill(session, 99.0)
    session.reply()
    bill(session, 3 * 2 * NEW_COST + 0.02, replies=3, name=f"{NEW_MODEL}[1m]", searches=2)
    usage = read_logs(session.records).usage
    assert list(usage.cost_usd) == pytest.approx([2 * NEW_COST] * 2)
    assert list(usage.output_tokens) == [100, 100]
    assert list(usage.price_source) == ["client", "client"]


def test_the_clients_total_is_shared_between_fast_and_standard_replies():
    session = asked(NEW_MODEL)
    session.reply(speed="fast")
    session.reply()
    bill(session, 0.3, replies=2)
    assert costs(session) == pytest.approx([0.2, 0.1])


def test_the_clients_rate_is_not_used_if_guessed_listed_or_another_sessions():
    guessed, listed, billed, other = (
        asked(model, f"s{n}") for n, model in enumerate([NEW_MODEL, MODEL, NEW_MODEL, NEW_MODEL])
    )
    for session in (guessed, listed, billed, other):
        session.reply()
    bill(guessed, 1.0, hasUnknownModelCost=True)
    bill(guessed, 1.0)
    guessed.records[-1]["modelUsage"][NEW_MODEL]["costBasis"] = "unknown"
    bill(listed, 1.0, name=MODEL)
    bill(billed, "1.0")
    usage = read_logs(guessed.records + listed.records + billed.records + other.records).usage
    found = usage.set_index("session_id").cost_usd.dropna().to_dict()
    assert found == pytest.approx({"s1": REPLY_COST, "s2": 1.0})


def test_the_prices_file_comes_before_list_and_client_and_after_the_argument(tmp_path, monkeypatch):
    session = asked(NEW_MODEL)
    session.reply()
    bill(session, 1.0)
    session.model = MODEL
    session.reply()
    rates = {"input": 0, "output": 1000, "cache_read": 0, "cache_write": 0}
    (tmp_path / "prices.json").write_text(json.dumps({"claude": rates}), "utf-8-sig")
    monkeypatch.setenv("NBTASKS_PRICES", str(tmp_path / "prices.json"))
    assert costs(session) == pytest.approx([0.1, 0.1])
    assert costs(session, prices={MODEL: {"output": 2000}}) == pytest.approx([0.1, 0.2])
    assert reply_cost(NEW_MODEL, input_tokens=10, output_tokens=100) == pytest.approx(0.1)
    (tmp_path / "prices.json").write_text("{")
    with pytest.raises(InvalidInput, match=r"NBTASKS_PRICES names .*prices\.json"):
        costs(session)


def test_one_reply_is_priced_as_in_the_frames_with_no_heavy_import():
    code = f"""
import sys
from nbtasks.meter.prices import reply_cost
tokens = dict(input_tokens=10, output_tokens=100, cache_read_tokens=1000, cache_write_tokens=200)
print(round(reply_cost({MODEL!r}, **tokens), 9), reply_cost("no-such-model", **tokens))
print({{"numpy", "pandas", "pyarrow"}} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == [str(REPLY_COST), "None", "set()"]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "text", "text": "pears " * 500},
        {"type": "thinking", "thinking": "pears " * 500},
        {"type": "tool_use", "id": "t", "name": "Write", "input": {"content": "pears " * 500}},
    ],
)
@pytest.mark.parametrize(
    ("last_line", "is_partial"),
    [({}, True), ({"stop_reason": "end_turn"}, False), ({"usage": {"output_tokens": 700}}, False)],
)
def test_a_placeholder_count_is_a_floor(block, last_line, is_partial):
    session = asked()
    message = session.reply(block, output_tokens=2)["message"]
    session.add("assistant", message=message | {"content": []} | last_line)
    logs = read_logs(session.records)
    assert list(logs.usage.is_partial) == list(logs.sessions.is_partial) == [is_partial]


@pytest.mark.parametrize("is_logged", [True, False])
def test_a_subagent_with_no_rows_makes_a_floor(is_logged):
    session = asked()
    session.delegate("a1", session.reply if is_logged else lambda: None)
    assert list(read_logs(session.records).sessions.is_partial) == [not is_logged]


@pytest.mark.parametrize("name", ["s1.jsonl", "*.jsonl"])
def test_a_transcript_named_alone_has_the_cost_of_its_subagents(tmp_path, name):
    session = asked()
    session.delegate("a1", session.reply)
    session.save(tmp_path)
    sessions = read_logs(tmp_path / name).sessions
    assert list(sessions.cost_usd) == [pytest.approx(2 * REPLY_COST)]
    assert not sessions.is_partial[0]


def supervised_log(*replies):
    """Each reply is a model, its four counts and its terms."""
    head = {"nbtasks_log": 1, "session": "s1", "type": "reply", "time": NOW}
    return [
        head
        | {
            "model": model,
            "usage": dict(zip(COUNTS, counts, strict=False)),
            "terms": terms.to_json(),
        }
        for model, counts, terms in replies
    ]


@pytest.mark.parametrize(
    ("model", "terms", "listed_as", "context"),
    [
        ("us.amazon.nova-pro-v1:0", Terms(), "aws", None),
        ("us.anthropic.claude-sonnet-4-6", Terms(), "aws", None),
        ("groq/openai/gpt-oss-120b", Terms(), "groq", None),
        ("openai/gpt-oss-120b", Terms(host="groq"), "groq", None),
        ("openrouter/qwen/qwen3-coder", Terms(), "openrouter", None),
        ("openrouter/cohere/north-mini-code:free", Terms(), "openrouter", None),
        ("ft:gpt-4o-mini-2024-07-18:acme::x1", Terms(), "openai", None),
        ("gpt-5.5", Terms(host="groq"), "openai", None),
        ("sonar", Terms(host="perplexity"), "perplexity", None),
        ("gpt-5.5", Terms(tier="flex"), "openai", {"service_tier": "flex"}),
        ("gpt-5", Terms(tier="priority"), "openai", {"service_tier": "priority"}),
        ("claude-fable-5-2", Terms(tier="fast"), "anthropic", {"speed": "fast"}),
        ("claude-opus-4-6", Terms(tier="priority"), "anthropic", None),
        ("gemini-2.5-pro", Terms(searches=3), "google", None),
    ],
)
def test_hosts_and_tiers_cost_what_the_price_table_says(model, terms, listed_as, context):
    listed = calc_price(
        Usage(input_tokens=100_000, output_tokens=10_000, web_searches=terms.searches),
        model.removeprefix(f"{listed_as}/"),
        provider_id=listed_as,
        price_context=context,
        genai_request_timestamp=datetime.fromtimestamp(NOW, UTC),
    )
    cost = reply_cost(model, 100_000, 10_000, terms=terms, time=NOW)
    assert cost == pytest.approx(float(listed.total_price))


def test_a_host_is_known_by_its_url():
    urls = ("https://api.groq.com/openai/v1/chat/completions", "http://127.0.0.1:8000/v1")
    assert list(map(host_at, urls)) == ["groq", None]


def test_a_tier_costs_its_multiple_before_the_table_listed_it():
    early = datetime(2026, 6, 1, tzinfo=UTC).timestamp()
    plain, flex = (
        reply_cost("gpt-5", 9, 9, terms=Terms(tier=t), time=early) for t in (None, "flex")
    )
    assert flex == pytest.approx(plain / 2)


def test_a_gateways_bill_wins_also_for_a_model_with_no_price():
    replies = [(model, (10, 10, 1000), Terms(billed=0.04)) for model in (MODEL, "no-such-model")]
    usage = read_logs(supervised_log(*replies, (MODEL, (10, 10), Terms(billed=0.0)))).usage
    assert list(usage.cost_usd) == pytest.approx([0.04, 0.04, 0])
    assert set(usage.price_source) == {"billed"}


def test_the_live_cost_and_the_logged_one_are_equal(tmp_path, monkeypatch):
    prices = {"house": {"input": 1, "output": 2}, "gpt-5.5": {"output": 7}}
    (tmp_path / "prices.json").write_text(json.dumps(prices))
    monkeypatch.setenv("NBTASKS_PRICES", str(tmp_path / "prices.json"))
    models = (MODEL, "claude-opus-4-8", "gpt-5.5", "gemini-2.5-pro", "sonar", "house", "unknown")
    counts = ((1000, 100), (300_000, 50, 7000, 900))
    terms = [Terms("aws"), Terms("perplexity"), Terms(None, "flex"), Terms(billed=0.5)]
    terms += [Terms(None, "fast", True, cache_write_1h=400, searches=2)]
    replies = list(itertools.product(models, counts, terms))
    live = [reply_cost(model, *used, terms=own, time=NOW) for model, used, own in replies]
    logged = read_logs(supervised_log(*replies)).usage.cost_usd
    assert list(logged.fillna(-1)) == pytest.approx([-1 if c is None else c for c in live])


def test_a_reply_whose_last_line_follows_the_next_prompt_counts_once():
    session = asked()
    late = session.reply(output_tokens=1)
    late["requestId"] = "req_a"
    session.prompt("Go on")
    session.reply()
    session.add("assistant", message=late["message"] | {"usage": USAGE}, requestId="req_a")
    assert costs(session) == pytest.approx([REPLY_COST] * 2)
