"""Client generations, totals, and seeded ids and text."""

from __future__ import annotations

import base64
import math
import random
import string
import uuid
from collections import Counter
from dataclasses import dataclass, field

WORDS = [
    "account",
    "array",
    "batch",
    "buffer",
    "cache",
    "cell",
    "check",
    "column",
    "config",
    "count",
    "data",
    "date",
    "error",
    "event",
    "export",
    "feature",
    "field",
    "file",
    "filter",
    "frame",
    "group",
    "handle",
    "index",
    "input",
    "item",
    "join",
    "kernel",
    "key",
    "label",
    "limit",
    "line",
    "load",
    "merge",
    "metric",
    "model",
    "name",
    "notebook",
    "option",
    "order",
    "output",
    "parse",
    "path",
    "plot",
    "query",
    "range",
    "record",
    "report",
    "request",
    "result",
    "retry",
    "row",
    "sample",
    "schema",
    "score",
    "series",
    "source",
    "split",
    "state",
    "store",
    "table",
    "test",
    "time",
    "token",
    "total",
    "train",
    "type",
    "update",
    "user",
    "value",
    "window",
]
VERBS = [
    "Add",
    "Check",
    "Clean",
    "Document",
    "Export",
    "Fix",
    "Load",
    "Plot",
    "Profile",
    "Refactor",
    "Test",
    "Validate",
]
NON_ASCII = ["—", "é", "✓", "→", "数据", "🔄"]
CODE_TEMPLATES = [
    "",
    "def {0}_{1}({2}, {3}=None):",
    '    """Return the {0} of each {1} in the {2} {3}."""',
    '    {0}_{1} = {2}["{3}"].copy()',
    "    if not {0}.{1}_{2}({3}):",
    "        raise ValueError({0}_{1}, {2}_{3})",
    "    for {0}, {1} in enumerate(self.{2}_{3}):",
    "        {0}_{1}.append({2}.{3})",
    "    # Keep the {0} {1} apart from the {2} {3}",
    "    return {0}_{1}({2}, {3})",
    "from {0}.{1} import {2}_{3}",
]
TOOL_WEIGHTS = {"Bash": 44, "Read": 22, "Edit": 18, "Grep": 6, "Glob": 4, "Write": 4}
ANNOUNCED_TOOLS = {"Bash", "Edit", "Write", "TaskCreate", "TaskUpdate"}
TOKEN_KINDS = (
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
)
STATUSES = ("pending", "in_progress", "completed")
TODO_REPLY = (
    "Todos have been modified successfully. Ensure that you continue to use the todo list "
    "to track your progress. Please proceed with the current tasks if applicable"
)


@dataclass(frozen=True)
class Client:
    """How one generation of the client writes its logs."""

    version: str
    model: str
    planner: str  # "todos" (TodoWrite) or "tasks" (TaskCreate and TaskUpdate)
    progress: bool  # writes `progress` records
    nested_agents: bool  # <session>/subagents/agent-*.jsonl, not beside the session
    modern: bool  # context keys last, attachments, a log of API requests


CLIENTS = {
    Client("2.0.77", "claude-sonnet-4-5-20250929", "todos", False, False, False): 25,
    Client("2.1.45", "claude-opus-4-6", "tasks", True, True, False): 35,
    Client("2.1.358", "claude-opus-4-7", "tasks", False, True, True): 40,
}


@dataclass
class Call:
    """A tool call with the result the client will log for it."""

    name: str
    input: dict
    content: str | list  # what the model sees
    detail: dict | str  # the `toolUseResult` copy
    is_error: bool | None = None


@dataclass
class Totals:
    counts: Counter = field(default_factory=Counter)
    tools: Counter = field(default_factory=Counter)
    tokens: Counter = field(default_factory=Counter)
    tasks: Counter = field(default_factory=Counter)
    todos: Counter = field(default_factory=Counter)


class Source(random.Random):
    """Seeded ids, sizes and text. Text is sliced from pools, which keeps it fast."""

    def __init__(self, seed: int):
        super().__init__(seed)
        self.dirty = False
        self._code = "\n".join(self._code_line() for _ in range(60_000))
        self._prose = "".join(self._sentence() for _ in range(15_000))
        names = [*TOOL_WEIGHTS, "Agent", "TaskCreate", "TaskUpdate", "TaskList", *VERBS]
        self.tool_schemas = [self._tool_schema(name) for name in names]
        self.system_prompt = [self.prose(2_200, 0.3) for _ in range(12)]

    def _tool_schema(self, name: str) -> dict:
        properties = {
            word: {"description": self.prose(120, 0.5), "type": "string"}
            for word in self.sample(WORDS, 4)
        }
        schema = {"type": "object", "properties": properties}
        return {"name": name, "description": self.prose(1_500, 0.5), "input_schema": schema}

    def _code_line(self) -> str:
        line = self.choice(CODE_TEMPLATES).format(*self.choices(WORDS, k=4))
        return f"{line}  # {self.choice(NON_ASCII)}" if self.chance(0.001) else line

    def _sentence(self) -> str:
        words = self.choices(WORDS, k=self.randint(6, 18))
        if self.chance(0.03):
            words.append(self.choice(NON_ASCII))
        return " ".join(words).capitalize() + self.choice([". ", ". ", ".\n", ".\n\n"])

    def _slice(self, pool: str, length: int) -> str:
        start = self.randrange(len(pool) - length)
        return pool[start : start + length]

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def pick(self, weights: dict):
        return self.choices(list(weights), list(weights.values()))[0]

    def size(self, median: int, sigma: float, cap: int) -> int:
        return max(1, min(cap, round(self.lognormvariate(math.log(median), sigma))))

    def code(self, median: int, sigma: float = 1.2, cap: int = 100_000) -> str:
        return self._slice(self._code, self.size(median, sigma, cap))

    def prose(self, median: int, sigma: float = 1.0, cap: int = 20_000) -> str:
        return self._slice(self._prose, self.size(median, sigma, cap))

    def blob(self, median: int, sigma: float, cap: int) -> str:
        return base64.b64encode(self.randbytes(self.size(median, sigma, cap))).decode()

    def digest(self) -> str:
        return self.randbytes(32).hex()

    def uuid(self) -> str:
        return str(uuid.UUID(int=self.getrandbits(128), version=4))

    def api_id(self, prefix: str) -> str:
        return f"{prefix}_01" + "".join(self.choices(string.ascii_letters + string.digits, k=22))

    def title(self) -> str:
        return f"{self.choice(VERBS)} the " + " ".join(self.choices(WORDS, k=self.randint(2, 5)))


def rejected(name: str, tool_input: dict, reason: str) -> Call:
    return Call(
        name, tool_input, f"<tool_use_error>{reason}</tool_use_error>", f"Error: {reason}", True
    )
