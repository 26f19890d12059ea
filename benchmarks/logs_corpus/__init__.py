"""Generate a synthetic Claude Code log directory with known totals.

Writes DIR/projects/<project>/<session>.jsonl, subagent transcripts, and
DIR/truth.json. The same seed and size give the same bytes. Standard library only.
`dirty` adds two faults seen in real logs, neither of which changes how to count:
lone surrogates in tool output, and files that end in a half-written line.

Sessions imitate three client generations (see CLIENTS). The counting rules
behind truth.json, each of which a naive reader gets wrong:

* A response is logged as one line per content block and each line repeats
  `usage`. Older clients log the final `output_tokens` on the last line only, so
  count each message id once and take the largest value.
* Only `user` and `assistant` records count. `progress`, `api-request-blob` and
  `call-started` records hold copies of calls and results.
* Subagent files count towards tool calls and tokens but are not sessions. A
  subagent shares its session's task list, and 2.1 clients log its results as
  text only, without `toolUseResult`.
* A forked session repeats its parent's history. Count message ids and tool-use
  ids once across all files. (Only sessions without tasks are forked.)
* Task ids restart at "1" in each session. Rejected calls change nothing, and
  deleted tasks are left out. TodoWrite totals describe each session's last list.
"""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from pathlib import Path

from .modern import ModernTranscript
from .planners import TaskPlanner, TodoPlanner
from .transcript import Transcript
from .values import (
    CLIENTS,
    STATUSES,
    TOKEN_KINDS,
    WORDS,
    Source,
    Totals,
)


def generate(directory: Path, megabytes: float, seed: int, dirty: bool = False) -> dict:
    """Write sessions until the corpus reaches the size; return its totals."""
    rng, totals = Source(seed), Totals()
    rng.dirty = dirty
    workdirs = [f"/home/dev/code/{word}-lab" for word in rng.sample(WORDS, 12)]
    clock = datetime(2026, 1, 5, 9, tzinfo=UTC)
    while (remaining := megabytes * 1e6 - totals.counts["bytes"]) > 0:
        clock += timedelta(minutes=rng.size(240, 1.0, 5_000))
        client, cwd = rng.pick(CLIENTS), rng.choice(workdirs)
        project = directory / "projects" / cwd.replace("/", "-")
        planner = None
        if rng.chance(0.55):
            planner = TaskPlanner(rng, client) if client.planner == "tasks" else TodoPlanner(rng)
        writer = ModernTranscript if client.modern else Transcript
        session = writer(rng, totals, client, cwd, rng.uuid(), clock)
        session.converse(rng.size(22, 1.4, min(2_500, int(remaining / 15_000) + 1)), planner)
        session.save(project)
        if planner:
            planner.tally(totals)
        elif rng.chance(0.06):
            child = session.fork()
            child.converse(rng.size(10, 1.0, 100), None)
            child.save(project)
            totals.counts["forked_sessions"] += 1
    counted = (
        "bytes lines sessions subagent_files forked_sessions sessions_with_tasks "
        "sessions_with_todos api_responses tool_errors tasks_created"
    )
    return {
        "seed": seed,
        **{name: totals.counts[name] for name in counted.split()},
        "tool_calls": totals.tools.total(),
        "tool_calls_by_name": dict(sorted(totals.tools.items())),
        "tokens": {kind: totals.tokens[kind] for kind in TOKEN_KINDS},
        "tasks_by_status": {status: totals.tasks[status] for status in STATUSES},
        "todos_by_status": {status: totals.todos[status] for status in STATUSES},
    }
