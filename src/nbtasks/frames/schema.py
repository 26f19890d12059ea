"""Every frame's columns: name, type and meaning. The reference pages are made from this."""

from typing import Literal, NamedTuple

from nbtasks.core.task import Status

ColumnType = Literal[
    "text", "int", "float", "bool", "time", "duration", "texts", "status", "kind", "phase"
]

PHASES = ("before_plan", "in_task", "between_tasks", "after_plan")
# A board has more kinds of event, which are its own bookkeeping and enter no frame.
EVENT_KINDS = ("created", "status", "edited", "note", "moved", "job", "interrupted")

# Only closed sets are categorical, so that a dtype never depends on the data.
CATEGORIES: dict[str, tuple[str, ...]] = {
    "status": tuple(status.value for status in Status),
    "kind": EVENT_KINDS,
    "phase": PHASES,
}

_DTYPES: dict[str, str] = {
    "text": "string",
    "int": "Int64",
    "float": "float64",
    "bool": "boolean",
    "time": "datetime64[us, UTC]",
    "duration": "timedelta64[us]",
    "texts": "object",
    **dict.fromkeys(CATEGORIES, "category"),
}


class Column(NamedTuple):
    name: str
    type: ColumnType
    meaning: str

    @property
    def dtype(self) -> str:
        """The pandas dtype, as it prints."""
        return _DTYPES[self.type]


Schema = tuple[Column, ...]

TOKENS: Schema = (
    Column("input_tokens", "int", "Input tokens that were neither read from nor written to cache"),
    Column("output_tokens", "int", "Output tokens, thinking included"),
    Column("cache_read_tokens", "int", "Input tokens read from the prompt cache"),
    Column("cache_write_tokens", "int", "Input tokens written to the prompt cache"),
)
SPEND: Schema = (
    *TOKENS,
    Column("cost_usd", "float", "Estimate at list prices; missing if any price is unknown"),
)

_SESSION = Column("session_id", "text", "The session's id")
_AGENT = Column("agent_id", "text", "The subagent; missing for the main agent")
_PROMPT = Column("prompt_id", "text", "The user's prompt")
_LIST = Column(
    "list_id",
    "text",
    "The task list; the session's id, unless it is shared or the session has several",
)
_TASK = Column("task_id", "text", "The task's id, unique within its list")
_SUBJECT = Column("subject", "text", "The task's title")
_CALLS = Column("n_tool_calls", "int", "Tool calls, those of subagents included")
_ERRORS = Column("n_tool_errors", "int", "Tool calls whose result is marked as an error")
_FILES = Column("files", "texts", "Files changed with an editing tool")
_PHASE = Column("phase", "phase", "`before_plan`, `in_task`, `between_tasks` or `after_plan`")
_WORKING = Column("working_time", "duration", "Time at work, without waits for a person")
_PRICED = Column("cost_usd", "float", "Estimate for the replies that have a price")
_PARTIAL = Column(
    "is_partial", "bool", "Whether some spend is missing: it was not logged, or has no price"
)

SESSIONS: Schema = (
    _SESSION,
    Column("project", "text", "The last part of the working folder, or of a worktree's repository"),
    Column("title", "text", "The client's title for the session, else its first prompt"),
    Column("started_at", "time", "The first activity"),
    Column("ended_at", "time", "The last activity"),
    Column("n_tasks", "int", "Tasks created in the session, without deleted ones"),
    Column("n_completed", "int", "Those of them that are completed"),
    Column("n_prompts", "int", "Things the user asked"),
    _CALLS,
    _ERRORS,
    *SPEND,
    Column("path", "text", "The session's main log file"),
    Column("agent", "text", "The program that ran it, such as `claude-code` or `codex`"),
    Column("client_version", "text", "That program's version"),
    Column("cwd", "text", "The working folder"),
    Column("branch", "text", "The first git branch that the log names; `usage` has each reply's"),
    Column("parent_session_id", "text", "The session that launched it, or that it was forked from"),
    _WORKING,
    _PARTIAL,
)

PROMPTS: Schema = (
    _SESSION,
    _PROMPT,
    Column("text", "text", "What the user asked; missing where the log does not hold it"),
    Column("started_at", "time", "When it was sent"),
    Column("ended_at", "time", "The last reply or tool result that belongs to it"),
    Column("active_time", "duration", "From `started_at` to `ended_at`"),
    _CALLS,
    _ERRORS,
    _FILES,
    *SPEND,
    _WORKING,
    _PARTIAL,
)

TASKS: Schema = (
    Column("session_id", "text", "The session in which the task was created"),
    _LIST,
    _TASK,
    _SUBJECT,
    Column("description", "text", "The longer text, if there is one"),
    Column("status", "status", "Where the task stands"),
    Column("listed", "bool", "False for a finished task that a later list or snapshot leaves out"),
    Column("owner", "text", "Who the task is assigned to"),
    Column("blocked_by", "texts", "Ids of the tasks that it waits for, completed ones included"),
    Column("attempts", "int", "How often it was put in progress"),
    Column("created_at", "time", "When it was created"),
    Column("started_at", "time", "When it was first put in progress"),
    Column("finished_at", "time", "When it was completed or failed"),
    Column("updated_at", "time", "When it last changed"),
    Column("active_time", "duration", "Time spent in progress"),
    _CALLS,
    _ERRORS,
    _FILES,
    *SPEND,
    Column("findings", "texts", "Names of the findings that apply"),
    Column("result", "text", "The outcome or the error; in a log, what the agent said it did"),
    _WORKING,
    _PARTIAL,
)

EVENTS: Schema = (
    _SESSION,
    _LIST,
    _TASK,
    Column("timestamp", "time", "When the change was confirmed"),
    Column("kind", "kind", "What sort of change it was"),
    Column("status", "status", "The status after the change"),
    Column("previous_status", "status", "The status before; missing for a task's first event"),
    Column("subject", "text", "The task's title after the change"),
    Column("actor", "text", "Who made it; in a log `main`, a subagent's id, or `client`"),
    Column("call_id", "text", "The tool call that made or showed the change"),
)

TOOL_CALLS: Schema = (
    _SESSION,
    _AGENT,
    _PROMPT,
    Column("call_id", "text", "The call's id"),
    _LIST,
    _TASK,
    _PHASE,
    Column("tool", "text", "The tool's name"),
    Column("summary", "text", "The command, path or other main argument, up to 200 characters"),
    Column("started_at", "time", "When the model made the call"),
    Column("ended_at", "time", "When the result came"),
    Column("is_error", "bool", "Whether the result is marked as an error; missing with no result"),
    Column("kind", "text", "What sort of tool it is, such as `shell`, `edit`, `agent` or `other`"),
    Column("outcome", "text", "`ok`, `failed`, `refused` or `cancelled`; missing while it runs"),
    Column("exit_code", "int", "A command's exit code, where the log has it"),
    Column("test", "text", "`passed` or `failed`, for a test run whose output tells"),
    Column("path", "text", "The log file that holds the call"),
    Column("line", "int", "Its line there, from 1"),
)

USAGE: Schema = (
    _SESSION,
    _AGENT,
    _PROMPT,
    Column("message_id", "text", "The reply's id"),
    _LIST,
    _TASK,
    _PHASE,
    Column("model", "text", "The model that replied"),
    Column("timestamp", "time", "When the reply began"),
    *SPEND,
    Column("branch", "text", "The git branch at the time"),
    Column("is_partial", "bool", "Whether it used more tokens than the log shows"),
    Column(
        "price_source", "text", "Where its cost comes from: `billed`, `given`, `list` or `client`"
    ),
)

WORK: Schema = (
    _SESSION,
    Column("kind", "text", "`task`, or `prompt` for what a prompt did outside any task"),
    _LIST,
    _TASK,
    Column("prompt_id", "text", "The prompt; for a task, the first under which it was worked on"),
    Column("title", "text", "The task's subject, or the start of the prompt"),
    Column("started_at", "time", "Its first reply or tool call"),
    Column("ended_at", "time", "Its last reply or tool result"),
    _WORKING,
    _CALLS,
    _ERRORS,
    _FILES,
    *TOKENS,
    _PRICED,
    _PARTIAL,
    Column("findings", "texts", "Names of the findings that apply"),
)

# What `Logs.spend` groups by.
SPEND_PERIODS = ("day", "week", "month")
SPEND_BY = (*SPEND_PERIODS, "model", "project", "branch", "agent")

FINDINGS: Schema = (
    _SESSION,
    _LIST,
    _TASK,
    _SUBJECT,
    Column("finding", "text", "The rule that applies"),
    Column("timestamp", "time", "When the evidence was logged"),
    Column("call_id", "text", "The tool call that shows it"),
    Column("evidence", "text", "What was seen, in a sentence"),
    Column("prompt_id", "text", "Always missing, since only tasks have findings"),
)

PROBLEMS: Schema = (
    Column("path", "text", "The file"),
    Column("line", "int", "The line, from 1; missing when the whole file is meant"),
    Column("reason", "text", "Why it was not used"),
)


def _paired(column: Column) -> Schema:
    return tuple(column._replace(name=f"{column.name}_{side}") for side in "ab")


COMPARED = ("list_id", "task_id", "subject", "status", "active_time", "n_tool_calls")
COMPARED_SPEND = tuple(column.name for column in (_ERRORS, *SPEND))
COMPARISON: Schema = (
    Column("match", "text", "`exact`, `similar`, `only_a` or `only_b`"),
    Column("similarity", "float", "The share of words that the two subjects have in common"),
    *(side for c in TASKS if c.name in COMPARED + COMPARED_SPEND for side in _paired(c)),
    *_paired(_WORKING),
    *_paired(_PARTIAL),
)

# The frames of `Logs`, by attribute: what one row is, and the columns.
LOG_FRAMES: dict[str, tuple[str, Schema]] = {
    "sessions": ("session", SESSIONS),
    "prompts": ("thing the user asked", PROMPTS),
    "tasks": ("task, in order of creation, without deleted ones", TASKS),
    "all_tasks": ("task, deleted ones included", TASKS),
    "events": ("change to a task", EVENTS),
    "tool_calls": ("tool call", TOOL_CALLS),
    "usage": ("model reply", USAGE),
    "findings": ("finding about a task", FINDINGS),
    "problems": ("line or file not used", PROBLEMS),
    "work": ("task, and each prompt that did work outside any task", WORK),
}

_CALL = Column("call_id", "text", "The tool call, if there is one")
_WHEN = Column("timestamp", "time", "When it was logged")

MESSAGES: Schema = (
    _SESSION,
    _AGENT,
    _PROMPT,
    _TASK,
    Column("role", "text", "`user`, `assistant`, or `system` for a metered request's"),
    _WHEN,
    Column("text", "text", "The words, without thinking and without the client's own"),
    _LIST,
)

SUBAGENTS: Schema = (
    _SESSION,
    Column("agent_id", "text", "The subagent; missing if it never got an id"),
    Column("call_id", "text", "The call that launched it"),
    Column("agent_type", "text", "The type that was asked for, such as `Explore`"),
    Column("description", "text", "What it was launched to do"),
    Column("status", "text", "`running`, `completed`, `failed`, `refused` or `cancelled`"),
    Column("started_at", "time", "When it was launched"),
    Column("ended_at", "time", "Its last activity or its result; missing while it runs"),
    Column("n_tool_calls", "int", "Its own tool calls; missing if its log is absent"),
    _ERRORS,
    *TOKENS,
    _PRICED,
    _PARTIAL,
    _PROMPT,
    _LIST,
    _TASK,
)

CHANGES: Schema = (
    *(_SESSION, _PROMPT, _TASK, _CALL, _WHEN),
    Column("kind", "text", "`edit`, `commit` or `pull_request`"),
    Column("ref", "text", "The path, the hash or the URL"),
    Column("lines_added", "int", "Lines that an edit added"),
    Column("lines_removed", "int", "Lines that an edit removed"),
    _LIST,
    _AGENT,
)

INCIDENTS: Schema = (
    *(_SESSION, _PROMPT, _TASK, _CALL, _WHEN),
    Column(
        "kind",
        "text",
        "`interrupt`, `refusal`, `compaction`, `api_error`, `cache_rebuild` or `retry_loop`",
    ),
    Column("detail", "text", "The person's reason or next words, or what happened"),
    Column("cost_usd", "float", "The cost of the replies that it caused, if the log has them"),
    _LIST,
    _AGENT,
)

HITS: Schema = (
    *(_SESSION, _PROMPT, _TASK, _CALL, _WHEN),
    Column("where", "text", "A `user` or `assistant` message, `input`, `output` or `api_error`"),
    Column("excerpt", "text", "The first match with the words around it, on one line"),
    _LIST,
    _AGENT,
    Column("path", "text", "The log file that holds it"),
    Column("line", "int", "Its line there, from 1"),
)

# The frames that are worked out each time they are first asked for, and never cached on disk.
DETAIL_FRAMES: dict[str, tuple[str, Schema]] = {
    "messages": ("thing that the user or an agent said", MESSAGES),
    "subagents": ("subagent", SUBAGENTS),
    "changes": ("edit of a file, commit and pull request", CHANGES),
    "incidents": ("point at which work was stopped or money wasted", INCIDENTS),
}
ALL_LOG_FRAMES = LOG_FRAMES | DETAIL_FRAMES

FINDING_RULES: dict[str, str] = {
    "left_in_progress": "The task is still in progress where the log ends.",
    "never_started": "The task is still pending where the log ends, and was never in progress.",
    "dropped": (
        "The task was deleted, or left out of a new list, before it was finished, and was not "
        "split, merged, reworded or left on a stale list."
    ),
    "reopened": "The task became pending or in progress again after it was finished.",
    "added_late": (
        "The task was created after another task of its list had been started or finished. "
        "A fresh plan, a split, a rewording or a routine check is not late."
    ),
    "done_after_failing_test": (
        "A test run that belongs to the task failed, and no test run passed between that and "
        "the task's completion. The failure was neither there before nor the task's aim."
    ),
    "done_with_job_running": (
        "The task was completed before the log shows the end of a background job that it started."
    ),
}
