"""Harbor's Agent Trajectory Interchange Format (ATIF): one run of any agent as one document.

A "step" here is ATIF's: one message, with its tool calls and their results.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from nbtasks.core.errors import InvalidInput
from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text, result_text
from nbtasks.logs.decoding import format
from nbtasks.logs.decoding.format import Fact, FactFormat, FactState, Match
from nbtasks.logs.decoding.recorder import PartDraft
from nbtasks.logs.decoding.values import count, dollars, exit_code, seconds
from nbtasks.logs.formats import ANY_TOOLS, codex_calls
from nbtasks.logs.formats.claude import messages
from nbtasks.logs.formats.codex import own_requests
from nbtasks.logs.rows import Outcome, ReplyRow

# The format has no field for cache writes, errors or exit codes. These are what Harbor's
# converters write in `extra` and in the text of a result.
_WRITES = (
    "cache_creation_input_tokens",
    "cache_write_input_tokens",
    "cache_write_tokens",
    "input_cache_creation",
)
_WRITES_APART = ("opencode", "openclaw", "mimo")  # Their `prompt_tokens` lack cache writes.
_ERROR_MARK = "[error] tool reported failure"
_ADDED = re.compile(r"(?:\A|\n\n)\[(?:std(?:out|err)\]\n|metadata\] \{|error\] tool reported)")
_EXIT_CODE = re.compile(
    r"^(?:Exit [Cc]ode: |Process exited with code |\[Command finished with exit code |<returncode>)"
    r"(-?\d{1,10})\b",
    re.M,
)
_RUNNING = re.compile(r"^Process running with session ID (\d+)$", re.M)


class _AgentFact(NamedTuple):
    agent: str | None
    fact: Fact
    written_for_an_hour: int = 0


class Trajectory(FactFormat[FactState]):
    name, agent = "atif", None
    state_type, repeats_calls = FactState, True
    record_keys = (("schema_version", "steps"),)
    tools = ANY_TOOLS

    @staticmethod
    def rest_of_session(path: str) -> list[str]:
        """Its continuations and summaries, and in a trial's `agent/` folder the agent's own log."""
        file = Path(path)
        if file.name != "trajectory.json":
            return []
        own_log = [file.with_name("sessions")] if file.parent.name == "agent" else []
        return list(map(str, sorted(file.parent.glob("trajectory.*.json")) + own_log))

    @staticmethod
    def recognise(record: Fields) -> Match:
        if not isinstance(record.get("steps"), list):
            return Match.NO
        if (first_text(record, "schema_version") or "").upper().startswith("ATIF"):
            return Match.SURE
        # The version has a default, which some writers leave out.
        first = as_object(next(iter(record["steps"]), None))
        is_alike = "agent" in record and "step_id" in first and "source" in first
        return Match.LIKELY if is_alike else Match.NO

    @staticmethod
    def facts(record: Fields) -> Iterator[Fact]:
        return (found.fact for found in _walk(record, _session(record), None))

    def read(self, record: Fields) -> None:
        draft, client = self.own_draft(_session(record)), as_object(record.get("agent"))
        part, extra = draft.part, as_object(client.get("extra"))
        part.is_secondhand = True
        part.agent = part.agent or first_text(client, "name")
        part.client_version = first_text(client, "version")
        # `cwds` is unordered and may include subfolders, so the shortest is the project's.
        folders = (name for name in as_list(extra.get("cwds")) if isinstance(name, str))
        part.cwd = first_text(extra, "cwd") or min(folders, key=len, default=None)
        part.branch = first_text(as_object(extra.get("git")), "branch")
        branches = (name for name in as_list(extra.get("git_branches")) if isinstance(name, str))
        part.branch = part.branch or next(branches, None)
        if (launcher := _run(extra.get("parent_session_id"))) != part.session:
            part.launcher = launcher
        replies: list[ReplyRow] = []
        for agent, fact, for_an_hour in _walk(record, part.session, None):
            self.add_facts(draft, [fact], agent)
            if isinstance(fact, format.Replied):
                replies.append(reply := draft.replies[fact.id])
                reply.cache_write_1h = min(for_an_hour, reply.cache_write)
            elif isinstance(fact, format.Returned) and fact.subagent:
                call = draft.calls[fact.id]
                call.kind, call.link = call.kind or "agent", fact.subagent
        elsewhere = list(_other_files(record))
        named = (_run(reference.get("session_id")) for reference in elsewhere)
        part.subagents = sorted({*part.subagents, *filter(None, named)} - {part.session})
        # Totals also cover the subagents in other files, and the files that this one continues.
        if not elsewhere and not _is_continuation(record):
            _add_totals(draft, record, replies)
        if unknown := sum(_source(step) is None for step in map(as_object, record["steps"])):
            raise InvalidInput(f"{unknown} of its steps name no source of user, agent or system.")


def _objects(value: Any) -> list[Fields]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def _run(session_id: Any) -> str | None:
    """Terminus numbers the continuations of a run."""
    return re.sub(r"-cont-\d+$", "", as_id(session_id) or "") or None


def _session(trajectory: Fields) -> str:
    """The file's name would not do for one with no id: most are `trajectory.json`."""
    named = _run(trajectory.get("session_id")) or as_id(trajectory.get("trajectory_id"))
    return named or _digest(trajectory["steps"])


def _is_continuation(trajectory: Fields) -> bool:
    extra = as_object(as_object(trajectory.get("agent")).get("extra"))
    return bool(extra.get("continuation_index")) or any(
        step.get("is_copied_context") and _source(step) == "agent"
        for step in _objects(trajectory.get("steps"))
    )


def _source(step: Fields) -> str | None:
    source = (first_text(step, "source") or "").strip().lower()
    return source if source in ("user", "agent", "system") else None


def _results(step: Fields) -> list[Fields]:
    return _objects(as_object(step.get("observation")).get("results"))


def _references(results: list[Fields]) -> list[Fields]:
    return [ref for result in results for ref in _objects(result.get("subagent_trajectory_ref"))]


def _embedded(trajectory: Fields) -> dict[str, Fields]:
    inner = _objects(trajectory.get("subagent_trajectories"))
    return {as_id(one.get("trajectory_id")) or _digest(one): one for one in inner}


def _other_files(trajectory: Fields) -> Iterator[Fields]:
    """The references to subagents that the document does not hold."""
    embedded = _embedded(trajectory)
    for step in _own_steps(trajectory):
        references = _references(_results(step))
        yield from (ref for ref in references if as_id(ref.get("trajectory_id")) not in embedded)
    for inner in embedded.values():
        yield from _other_files(inner)


def _own_steps(trajectory: Fields) -> list[Fields]:
    found = _objects(trajectory.get("steps"))
    if as_object(as_object(trajectory.get("agent")).get("extra")).get("continuation_index"):
        # Before version 1.5 only their lack of metrics marks the copied steps.
        found = found[next((n for n, step in enumerate(found) if step.get("metrics")), 0) :]
    return [step for step in found if not step.get("is_copied_context")]


def _walk(trajectory: Fields, session: str, owner: str | None) -> Iterator[_AgentFact]:
    client, embedded = as_object(trajectory.get("agent")), _embedded(trajectory)
    waiting, follows_summary = dict(embedded), False
    program, running = first_text(client, "name"), dict[str, format.Returned]()
    for step, following in pairwise([*_own_steps(trajectory), {}]):
        extra, calls = as_object(step.get("extra")), _objects(step.get("tool_calls"))
        agent = owner
        if extra.get("is_sidechain"):
            agent = as_id(extra.get("agent_id")) or "sidechain"
        # Steps and calls are numbered anew in each file, and often have no time.
        known_by = [step.get(key) for key in ("step_id", "timestamp", "message", "tool_calls")]
        name = _digest(session, owner, trajectory.get("trajectory_id"), known_by)
        time, text = seconds(step.get("timestamp")), result_text(step.get("message"))
        source, results = _source(step), _results(step)
        references = _references(results)
        is_summary = source == "system" and bool(references) and "summarization" in text
        if source == "user" and not agent and not follows_summary:
            if messages.is_interrupt([text]) or text.startswith("<turn_aborted>"):
                yield _AgentFact(agent, format.Happened(name, time, "interrupt"))
            words = own_requests([text]) if program == "codex" else [text]
            yield _AgentFact(agent, format.Asked(name, time, words))
        elif source == "agent":
            yield from _reply(agent, name, time, step, client)
            yield _AgentFact(agent, format.Answered(name, time, text))
        if is_summary or as_object(extra.get("context_management")).get("type") == "compaction":
            yield _AgentFact(agent, format.Happened(f"{name}-compaction", time, "compaction"))
        follows_summary = is_summary  # The summary is handed on in the user's name.
        names = [f"{as_id(c.get('tool_call_id')) or n}@{name}" for n, c in enumerate(calls)]
        for call_id, call in zip(names, calls, strict=True):
            tool = first_text(call, "function_name") or "unknown"
            given = as_object(call.get("arguments"))
            yield _AgentFact(agent, format.Called(call_id, time, tool, given))
        for reference in references:
            if (inner := as_id(reference.get("trajectory_id")) or "") in waiting:
                yield from _walk(waiting.pop(inner), session, inner)
        # Harbor leaves out Claude Code's empty results. The agent went on, so they had come.
        lacks_empty_results = program == "claude-code" and _source(following) == "agent"
        for call_id, call, own in zip(names, calls, _pair(calls, results), strict=True):
            if own or lacks_empty_results:
                returned = _returned(call_id, own or [{}], extra if own else {}, program)
                for reference in _references(own)[:1]:
                    inner = as_id(reference.get("trajectory_id")) or call_id
                    apart = None if inner in embedded else _run(reference.get("session_id"))
                    returned.subagent = apart if apart and apart != session else inner
                yield from (_AgentFact(agent, ended) for ended in _ended(returned, call, running))
    yield from (_AgentFact(owner, returned) for returned in running.values())
    for inner, unreferenced in waiting.items():
        yield from _walk(unreferenced, session, inner)


def _reply(
    agent: str | None, name: str, time: float | None, step: Fields, client: Fields
) -> Iterator[_AgentFact]:
    """A step with no metrics is no request: converters also split one request into steps."""
    metrics = as_object(step.get("metrics"))
    extra, cost = as_object(metrics.get("extra")), dollars(metrics.get("cost_usd"))
    if any(tokens := _tokens(metrics, "", client)):
        model = first_text(step, "model_name") or first_text(client, "model_name")
        model = model or ("unknown" if cost else None)  # A cost is kept by model.
        hourly = count(as_object(extra.get("cache_creation")).get("ephemeral_1h_input_tokens"))
        yield _AgentFact(agent, format.Replied(name, time, time, model, tokens, cost), hourly)


def _tokens(metrics: Fields, prefix: str, client: Fields) -> format.Tokens:
    extra = as_object(metrics.get("extra"))
    fresh, output, read = (
        count(metrics.get(f"{prefix}{kind}_tokens")) for kind in ("prompt", "completion", "cached")
    )
    written = max(count(extra.get(start + name)) for name in _WRITES for start in ("", prefix))
    if read <= fresh:  # Otherwise the writer has left them out, against the specification.
        fresh -= read
        if written <= fresh and client.get("name") not in _WRITES_APART:
            fresh -= written
    return fresh, output, read, written


def _pair(calls: list[Fields], results: list[Fields]) -> list[list[Fields]]:
    """The results of each call. Those that name none go in order, or one is the output of all."""
    ids = [as_id(call.get("tool_call_id")) for call in calls]
    named: dict[str | None, list[Fields]] = {}
    for result in results:
        named.setdefault(as_id(result.get("source_call_id")), []).append(result)
    loose = named.pop(None, [])
    unanswered = [place for place, name in enumerate(ids) if name not in named]
    found = [named.get(name, []) for name in ids]
    for turn, place in enumerate(unanswered):
        found[place] = [loose[turn]] if len(loose) == len(unanswered) else loose
    return found


def _returned(
    name: str, results: list[Fields], of_step: Fields, client: str | None
) -> format.Returned:
    text = "\n".join(result_text(result.get("content")) for result in results)
    extra = of_step | as_object(results[-1].get("extra"))
    is_error = extra.get("is_error") is True or extra.get("tool_result_is_error") is True
    is_error = is_error or extra.get("status") in ("error", "failed") or text.endswith(_ERROR_MARK)
    outcome: Outcome = "failed" if is_error else "ok"
    subagent = None
    if client == "claude-code":  # Harbor repeats its output, and it calls any code but 0 an error.
        text = _ADDED.split(text, maxsplit=1)[0]
        outcome, code = messages.error_ending(text) if is_error else (outcome, 0)
        details = as_object(as_object(extra.get("tool_result_metadata")).get("tool_use_result"))
        subagent = as_id(details.get("agentId"))
    else:
        code = _exit_code(text, extra)
        if client == "codex" and code is None:
            outcome = codex_calls.stated_outcome(text) or outcome
    return format.Returned(name, None, outcome, text, code, subagent=subagent)


def _ended(
    result: format.Returned, call: Fields, running: dict[str, format.Returned]
) -> Iterator[format.Returned]:
    """A Codex command can outlast its call. Its exit code then comes in a later `write_stdin`."""
    tool = call.get("function_name")
    if tool == "exec_command" and (found := _RUNNING.search(result.text[:500])):
        if earlier := running.get(found[1]):
            yield earlier
        running[found[1]] = result
        return
    process = as_id(as_object(call.get("arguments")).get("session_id")) or ""
    if tool == "write_stdin" and result.exit_code is not None and process in running:
        started = running.pop(process)
        started.text, started.exit_code = f"{started.text}\n{result.text}", result.exit_code
        yield started
    yield result


def _exit_code(text: str, extra: Fields) -> int | None:
    holders = (extra, as_object(extra.get("tool_metadata")), fields := as_object(text))
    for holder in (*holders, as_object(fields.get("metadata"))):
        code = exit_code(holder.get("exit_code", holder.get("returncode")))
        if code is not None:
            return code
    found = _EXIT_CODE.search(text)
    return exit_code(found[1]) if found else None


def _add_totals(draft: PartDraft[FactState], trajectory: Fields, replies: list[ReplyRow]) -> None:
    """One more row for what the totals have beyond the steps, and the bill for them all."""
    part, client = draft.part, as_object(trajectory.get("agent"))
    totals = as_object(trajectory.get("final_metrics"))
    fresh, output, read, written = _tokens(totals, "total_", client)
    output -= sum(reply.output for reply in replies)
    context = fresh + read + written - sum(reply.context for reply in replies)
    if client.get("name") in _WRITES_APART and not written:
        context += sum(reply.cache_write for reply in replies)
    cost, models = dollars(totals.get("total_cost_usd")), {reply.model for reply in replies}
    named = (first_text(step, "model_name") for step in _own_steps(trajectory))
    model = next(filter(None, named), first_text(client, "model_name"))
    model = model or ("unknown" if cost else None)
    name = f"rest-{_digest(part.session, trajectory.get('trajectory_id'))}"
    covers_steps = min(context, output) >= 0
    if covers_steps and context + output and name not in draft.replies:
        times = (seconds(step.get("timestamp")) for step in reversed(_own_steps(trajectory)))
        time = next(filter(None, times), None)
        rest = ReplyRow(name, None, draft.recorder.tick(None), time, time, model, output=output)
        rest.cache_read = min(max(read - sum(r.cache_read for r in replies), 0), context)
        context -= rest.cache_read
        rest.cache_write = min(max(written - sum(r.cache_write for r in replies), 0), context)
        rest.input, rest.is_rest, rest.branch = context - rest.cache_write, True, part.branch
        replies = [*replies, draft.add_reply(rest)]
    # Some converters guess each step's share of the cost, and the shares do not add up.
    if cost and model and (covers_steps or not part.bills) and models <= {model}:
        part.bills.pop(model, None)
        part.add_to_bill(model, replies, cost)
