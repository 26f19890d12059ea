"""What is particular to OpenTelemetry's spans."""

import base64
import json
import random

import pytest

from nbtasks import read_logs
from nbtasks.cli.main import main
from nbtasks.core.errors import NbtasksWarning
from tests.support.logs_builder import ORCHARD, listing, write_lines
from tests.support.logs_captures import assert_same_frames
from tests.support.needs import need_data
from tests.support.other_agents import ITEMS
from tests.support.spans import agent, chat, export, orchard, pairs, said, span, tool

TOKENS = ["input_tokens", "output_tokens", "cache_read_tokens"]
FAILED = {"code": "STATUS_CODE_ERROR", "message": "No pears"}


def tokens(logs):
    return list(logs.usage[TOKENS].sum())


@pytest.fixture
def read(tmp_path):
    def read(*spans, **options):
        """Each span is in a file of its own, so nothing depends on their being together."""
        for number, one in enumerate(spans):
            write_lines(tmp_path / "spans" / f"{number}.json", [export(one, **options)])
        return read_logs(tmp_path / "spans", strict=True)

    return read


@pytest.mark.parametrize(
    "name",
    [
        "agno",
        "langchain",
        "langchain.openai-separate-traces",
        "pydantic-ai",
        "pydantic-ai.anthropic-nested",
        "smolagents",
    ],
)
def test_real_exports_give_their_true_totals(name):
    truth = json.loads(need_data("otlp", "expected.json").read_text())["files"][f"{name}.json"]
    logs = read_logs(need_data("otlp", f"{name}.json"), strict=True)
    assert list(logs.sessions.agent) == ["analyst"]
    assert listing(logs, "subject", "status", "result") == [
        tuple(task.values()) for task in truth["tasks"]
    ]
    assert len(logs.tool_calls) == truth["tool_calls"]
    assert logs.tool_calls.is_error.sum() == truth["tool_errors"]
    subjects = logs.usage.task_id.map(dict(listing(logs, "task_id", "subject")))
    for subject, expected in truth["by_task"].items():
        usage = logs.usage[subjects.fillna("(no task)") == subject]
        read, written = usage.cache_read_tokens.sum(), usage.cache_write_tokens.sum()
        assert len(usage) == expected["replies"]
        assert usage.input_tokens.sum() + read + written == expected["input_tokens"]
        assert usage.output_tokens.sum() == expected["output_tokens"]
        assert written == expected["cache_write_tokens"]
        assert read == expected["cache_read_tokens"] * truth["cache_read_in_usage_attributes"]


def test_spans_may_be_shuffled_split_repeated_and_in_base64(read, tmp_path):
    clean = read_logs(write_lines(tmp_path / "clean.json", [export(*orchard())]))
    assert clean.sessions[["session_id", "agent"]].values.tolist() == [["talk-1", "gardener"]]
    assert list(clean.usage.task_id.fillna("")) == ["", "2", "2"]
    encoded = [
        one | {k: base64.b64encode(bytes.fromhex(one[k])).decode() for k in one if k.endswith("Id")}
        for one in orchard()
    ]
    logs = read(*random.Random(1).sample([*orchard()[::2], *encoded], 9))
    assert_same_frames(logs, clean, skip=["path"])
    assert list(logs.messages.text) == ["Tidy the orchard", "Done."]
    assert logs.call(logs.tool_calls.call_id.iloc[-1]).input == {"command": "make apples"}


def test_an_archive_and_its_spans_count_once(read, tmp_path):
    read(*orchard())
    assert main(["export", str(tmp_path / "spans"), "--to", str(tmp_path / "kept.parquet")]) == 0
    logs = read_logs([tmp_path / "kept.parquet", tmp_path / "spans"])
    assert (tokens(logs), listing(logs), len(logs.prompts)) == ([300, 60, 150], ORCHARD, 1)


def test_the_traces_of_a_conversation_are_its_prompts(read):
    runs = [
        span(n, n - 1, 10 * trace + n, 10 * trace + 9 - n, attributes, trace)
        for trace in (1, 2)
        for n, attributes in enumerate((agent() | {"session.id": "talk"}, chat()), 1)
    ]
    logs = read(*runs)
    assert list(logs.sessions.session_id) == ["talk"]
    assert list(logs.prompts.output_tokens) == [20, 20]


REPLY = {"gen_ai.response.id": "reply-1"}
TOTAL = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}


@pytest.mark.parametrize(
    "spans",
    [
        [span(1, 0, 1, 9, agent() | TOTAL), span(2, 1, 2, 8, chat())],
        [span(1, 0, 1, 9, chat(100)), span(2, 1, 2, 8), span(3, 2, 3, 7, chat())],
        [span(1, 0, 1, 9, chat()), span(2, 1, 2, 8, {"gen_ai.operation.name": "chat"})],
        [span(1, 0, 1, 9), span(2, 1, 2, 8, chat() | REPLY), span(3, 0, 3, 7, chat() | REPLY, 2)],
        [span(1, 0, 1, 9, agent() | TOTAL | {"gen_ai.usage.cache_read.input_tokens": 50})]
        + [span(2, 1, 2, 8, chat())] * 2,
    ],
    ids=["total", "nested", "inner has no tokens", "separate traces", "repeated"],
)
def test_a_request_that_several_spans_tell_of_counts_once(read, spans):
    logs = read(*spans)
    assert (len(logs.sessions), len(logs.usage), tokens(logs)) == (1, 1, [100, 20, 50])


def test_an_agents_total_counts_where_no_request_has_tokens(read):
    assert tokens(read(span(1, 0, 1, 9, agent() | TOTAL))) == [100, 20, 0]


def test_requests_at_other_times_are_not_one_for_their_id(read):
    logs = read(
        span(1, 0, 1, 9), span(2, 1, 2, 3, chat() | REPLY), span(3, 1, 4, 5, chat() | REPLY)
    )
    assert tokens(logs) == [200, 40, 100]


def test_one_span_shows_that_a_library_leaves_the_cache_out_of_input(read):
    logs = read(span(1, 0, 1, 9), span(2, 1, 2, 3, chat(10, 50)), span(3, 1, 4, 5, chat(90, 50)))
    assert list(logs.usage.input_tokens) == [10, 90]


def test_agno_leaves_anthropics_cache_out_of_input(read):
    one = span(1, 0, 1, 2, chat() | {"llm.provider": "Anthropic"})
    assert tokens(read(one, library="openinference.instrumentation.agno")) == [150, 20, 50]


def test_a_librarys_own_cost_prices_an_unlisted_model(read):
    own = {"gen_ai.request.model": "home-made", "llm.cost.total": "0.25"}
    assert read(span(1, 0, 1, 2, chat() | own)).sessions.cost_usd[0] == pytest.approx(0.25)


OLDER = {
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.usage.prompt_tokens": 150,
    "gen_ai.usage.completion_tokens": 20,
}
WORDS = {
    "numbered": {
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Go",
        "gen_ai.completion.0.content": "Gone",
    },
    "openinference": {
        "llm.input_messages.9.message.role": "system",
        "llm.input_messages.10.message.role": "user",
        "llm.input_messages.10.message.contents.0.message_content.text": "Go",
        "llm.output_messages.0.message.content": "Gone",
    },
    "message events": [
        ("gen_ai.user.message", {"content": [{"text": "Go"}]}),
        ("gen_ai.choice", {"message": {"role": "assistant", "content": "Gone"}}),
    ],
    "content events": [
        ("gen_ai.content.prompt", {"gen_ai.prompt": [{"role": "user", "content": "Go"}]}),
        ("gen_ai.content.completion", {"gen_ai.completion": [{"content": "Gone"}]}),
    ],
    "details event": [
        (
            "gen_ai.client.inference.operation.details",
            {
                "gen_ai.input.messages": said("user", "Go"),
                "gen_ai.output.messages": said("assistant", "Gone"),
            },
        )
    ],
}


@pytest.mark.parametrize("words", WORDS.values(), ids=WORDS)
def test_each_way_to_write_messages(read, words):
    if isinstance(words, dict):
        one = span(1, 0, 1, 2, OLDER | words)
    else:
        events = [{"name": name, "attributes": pairs(body)} for name, body in words]
        one = span(1, 0, 1, 2, OLDER, events=events)
    logs = read(one)
    assert (list(logs.messages.text), tokens(logs)) == (["Go", "Gone"], [150, 20, 0])
    assert list(logs.sessions.agent) == ["farm"]


@pytest.mark.parametrize(
    "given",
    [
        repr({"todos": ITEMS}),
        {"args": [], "kwargs": {"todos": ITEMS}},
        {"input_str": repr({"todos": ITEMS}), "tags": [], "kwargs": {}},
    ],
)
def test_each_way_to_write_arguments(read, given):
    assert listing(read(span(1, 0, 1, 2, tool("write_todos", given)))) == ORCHARD


def test_arguments_are_never_run(read, tmp_path):
    given = f"{{'a': open({str(tmp_path / 'made')!r}, 'w')}}"
    assert len(read(span(1, 0, 1, 2, tool("look", given))).tool_calls) == 1
    assert not (tmp_path / "made").exists()


def test_failures(read):
    caught = {"type": "tool", "data": {"content": "No", "tool_call_id": "a", "status": "error"}}
    logs = read(
        span(1, 0, 1, 9, agent()),
        span(2, 1, 2, 3, tool("write_todos", {"todos": ITEMS}, ""), status=FAILED),
        span(3, 1, 3, 4, tool("look", {}, caught)),
        span(4, 1, 4, 5, {"gen_ai.operation.name": "chat"}, status=FAILED),
    )
    assert [logs.call(name).output for name in logs.tool_calls.call_id] == ["No pears", "No"]
    assert (list(logs.tool_calls.outcome), listing(logs)) == (["failed", "failed"], [])
    assert (list(logs.incidents.kind), len(logs.usage)) == (["api_error"], 0)


def test_a_model_inside_a_tool_is_a_subagent_of_the_task(read):
    logs = read(
        *orchard(),
        span(9, 1, 4, 5, tool("delegate", {})),
        span(7, 9, 4, 5, agent("scout") | {"gen_ai.conversation.id": "another"}),
        span(8, 7, 4, 5, chat() | {"gen_ai.input.messages": said("user", "Look")}),
    )
    assert logs.sessions[["session_id", "n_prompts"]].values.tolist() == [["talk-1", 1]]
    assert logs.usage.dropna(subset="agent_id").task_id.tolist() == ["2"]


def test_a_call_that_two_libraries_record_counts_once(read):
    logs = read(span(1, 0, 1, 4, tool("look", {})), span(2, 1, 2, 3, tool("look", {})))
    assert len(logs.tool_calls) == 1


def test_with_no_tool_spans_the_messages_tell_the_calls():
    asked = {"type": "tool_call", "id": "a", "name": "write_todos", "arguments": {"todos": ITEMS}}
    answer = {"type": "tool_call_response", "id": "a", "response": "Noted"}
    first = chat() | {"gen_ai.output.messages": [{"role": "assistant", "parts": [asked]}]}
    second = chat() | {"gen_ai.input.messages": [{"role": "user", "parts": [answer]}]}
    logs = read_logs([export(span(3, 1, 3, 4, second), span(2, 1, 1, 2, first))])
    assert (listing(logs), list(logs.usage.task_id.fillna(""))) == (ORCHARD, ["", "2"])


def test_other_traces_and_signals_make_no_sessions():
    records = [export(*orchard(), span(1, 0, 1, 2, trace=2)), {"resourceMetrics": []}]
    assert len(read_logs(records, strict=True).sessions) == 1


def test_spans_that_are_their_own_ancestors_end(read):
    logs = read(span(1, 2, 1, 4), span(2, 1, 1, 4), span(3, 2, 2, 3, chat()))
    assert tokens(logs) == [100, 20, 50]


def test_a_span_with_no_id_is_a_problem():
    with pytest.warns(NbtasksWarning, match="1 of its spans"):
        logs = read_logs([export(span(1, 0, 1, 2, chat()), span(2, 1, 1, 2, chat(), spanId=""))])
    assert len(logs.usage) == 1


def test_a_record_may_be_one_resources_spans():
    logs = read_logs(export(*orchard())["resourceSpans"])
    assert (tokens(logs), listing(logs)) == (tokens(read_logs([export(*orchard())])), ORCHARD)


def test_a_run_with_only_calls_is_a_prompt_and_an_unnamed_agent_is_its_service(read):
    run = span(1, 0, 1, 4, {"gen_ai.operation.name": "invoke_agent"}, name="invoke_agent")
    logs = read(run, span(2, 1, 2, 3, tool("look", {})))
    assert logs.sessions[["agent", "n_prompts"]].values.tolist() == [["farm", 1]]


def test_a_clients_notice_does_not_hide_the_prompt_before_it(read):
    sent = said("user", "Mow") + said("user", "<system_notification>Done</system_notification>")
    logs = read(span(1, 0, 1, 4, agent() | {"gen_ai.input.messages": sent}))
    assert list(logs.prompts.text) == ["Mow"]


def test_vercels_own_names(read):
    request = {
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": 150,
        "ai.usage.cachedInputTokens": 50,
        "ai.prompt.messages": [{"role": "user", "content": [{"type": "text", "text": "Mow"}]}],
        "ai.response.text": "Done.",
    }
    call = {"ai.toolCall.name": "mow", "ai.toolCall.args": {"a": 1}, "ai.toolCall.result": "cut"}
    logs = read(span(1, 0, 1, 9), span(2, 1, 1, 2, request), span(3, 1, 2, 3, call))
    assert logs.usage[["input_tokens", "cache_read_tokens"]].values.tolist() == [[100, 50]]
    assert list(logs.messages.text) == ["Mow", "Done."]
    assert logs.call(logs.tool_calls.call_id[0])[1:4] == ("mow", {"a": 1}, "cut")


def test_googles_own_names_and_its_sum_of_parallel_calls(read):
    own = "gcp.vertex.agent"
    request = chat() | {
        f"{own}.llm_request": {"contents": [{"role": "user", "parts": [{"text": "Mow"}]}]},
        f"{own}.llm_response": {"content": {"role": "model", "parts": [{"text": "Done."}]}},
    }
    call = {
        "gen_ai.tool.name": "mow",
        f"{own}.tool_call_args": {"a": 1},
        f"{own}.tool_response": "cut",
    }
    merged = span(4, 2, 3, 4, tool("(merged tools)", "N/A"))
    logs = read(
        span(1, 0, 1, 9, agent()), span(2, 1, 1, 5, request), span(3, 2, 2, 3, call), merged
    )
    assert list(logs.messages.text) == ["Mow", "Done."]
    assert [logs.call(name)[1:4] for name in logs.tool_calls.call_id] == [("mow", {"a": 1}, "cut")]


@pytest.mark.parametrize(
    ("thinking", "total", "output"), [(7, 177, 27), (7, 170, 20), (7, 0, 20), (70, 0, 90)]
)
def test_thinking_that_is_counted_apart_is_output(thinking, total, output):
    counts = {"output": 20, "reasoning": thinking, "total": total}
    used = chat() | {f"gen_ai.usage.{name}_tokens": n for name, n in counts.items()}
    assert list(read_logs(export(span(1, None, 1, 2, used))).usage.output_tokens) == [output]


def test_spans_that_share_an_id_are_a_problem():
    with pytest.warns(NbtasksWarning, match="A span has the id of an earlier one"):
        logs = read_logs(export(span(1, None, 1, 2, chat()), span(1, None, 3, 4, chat())))
    assert logs.sessions.is_partial[0]
