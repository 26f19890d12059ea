"""Write small logs of every format from one script of what an agent did."""

import itertools
import json
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
MODEL = "claude-opus-4-7"
USAGE = {
    "input_tokens": 10,
    "output_tokens": 100,
    "cache_read_input_tokens": 1000,
    "cache_creation_input_tokens": 200,
}
# $5, $25, $0.50 and $6.25 a million.
REPLY_COST = 0.0043


def spelled(time):
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_bytes(records))
    return path


def as_bytes(records):
    lines = (json.dumps(record, ensure_ascii=False, separators=(",", ":")) for record in records)
    return "".join(line + "\n" for line in lines).encode("utf-8", "backslashreplace")


def listing(logs, *columns):
    """Some columns of `tasks` as tuples; by default id, subject and status."""
    columns = list(columns or ("task_id", "subject", "status"))
    return list(logs.tasks[columns].itertuples(index=False, name=None))


class Session:
    """Each record takes one second. `agent` names the subagent that is speaking, if any."""

    def __init__(self, name="s1", start=START, cwd="/work/orchard", model=MODEL):
        self.name, self.now, self.cwd, self.model = name, start, cwd, model
        self.records, self.hooks, self.agent = [], [], None
        self._numbers, self._last_task = itertools.count(1), 0

    def new_id(self, kind):
        return f"{kind}_{self.name}_{next(self._numbers):020}"

    def wait(self, **duration):
        self.now += timedelta(**duration)

    def add(self, kind, **fields):
        self.wait(seconds=1)
        record = {"parentUuid": None, "isSidechain": self.agent is not None, "cwd": self.cwd}
        record |= {"sessionId": self.name, **({"agentId": self.agent} if self.agent else {})}
        record |= {"type": kind, "uuid": self.new_id("u"), "timestamp": spelled(self.now), **fields}
        self.records.append(record)
        return record

    def hook(self, event, **fields):
        agent = {"agent_id": self.agent} if self.agent else {}
        common = {"session_id": self.name, "transcript_path": "t.jsonl", "cwd": self.cwd}
        self.hooks.append({**common, **agent, "hook_event_name": event, **fields})

    def prompt(self, text, **fields):
        self.hook("UserPromptSubmit", prompt=text)
        return self.add("user", message={"role": "user", "content": text}, **fields)

    def reply(self, *blocks, **usage):
        content = list(blocks) or [{"type": "text", "text": "Done."}]
        message = {"id": self.new_id("msg"), "type": "message", "role": "assistant"}
        message |= {"model": self.model, "content": content, "usage": USAGE | usage}
        return self.add("assistant", message=message)

    def ask(self, tool, given):
        block = {"type": "tool_use", "id": self.new_id("toolu"), "name": tool, "input": given}
        self.reply(block)
        self.hook("PreToolUse", tool_name=tool, tool_input=given, tool_use_id=block["id"])
        return block

    def answer(self, call, text="ok", result=None, error=False):
        block = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
        # The client gives a subagent's results as text only.
        extra = {"toolUseResult": result} if result is not None and not self.agent else {}
        content = [block | ({"is_error": True} if error else {})]
        self.add("user", message={"role": "user", "content": content}, **extra)
        outcome = {"error": text} if error else {"tool_response": result or text}
        names = {"tool_name": call["name"], "tool_input": call["input"], "tool_use_id": call["id"]}
        self.hook("PostToolUseFailure" if error else "PostToolUse", **names, **outcome)
        return call["id"]

    def call(self, tool, given, text="ok", result=None, error=False):
        return self.answer(self.ask(tool, given), text, result, error)

    def bash(self, command="ls", output="ok", error=False):
        return self.call("Bash", {"command": command}, output, error=error)

    def edit(self, path, error=False):
        return self.call("Edit", {"file_path": path}, error=error)

    def create(self, subject, task_id=None, description="Details"):
        self._last_task = task_id or self._last_task + 1
        task = {"id": str(self._last_task), "subject": subject}
        text = f"Task #{task['id']} created successfully: {subject}"
        given = {"subject": subject, "description": description}
        return self.call("TaskCreate", given, text, {"task": task})

    def update(self, task_id, status=None, **fields):
        given = {"taskId": str(task_id), **({"status": status} if status else {}), **fields}
        names = {"addBlockedBy": "blockedBy", "addBlocks": "blocks"}
        changed = [names.get(name, name) for name in given if name != "taskId"]
        changed = ["deleted"] if status == "deleted" else changed
        result = {"success": True, "taskId": str(task_id), "updatedFields": changed}
        text = f"Updated task #{task_id} {', '.join(changed)}"
        return self.call("TaskUpdate", given, text, result)

    def start(self, task_id):
        return self.update(task_id, "in_progress")

    def finish(self, task_id):
        return self.update(task_id, "completed")

    def show(self, *tasks):
        """A TaskList of (id, subject, status)."""
        rows = [{"id": str(i), "subject": s, "status": t, "blockedBy": []} for i, s, t in tasks]
        text = "\n".join(f"#{i} [{t}] {s}" for i, s, t in tasks) or "No tasks found"
        return self.call("TaskList", {}, text, {"tasks": rows})

    def todos(self, *items):
        """Each item starts with a mark: a space, `>` for in progress or `x` for completed."""
        marks = {" ": "pending", ">": "in_progress", "x": "completed"}
        todos = [{"content": item[1:], "status": marks[item[0]]} for item in items]
        return self.call("TodoWrite", {"todos": todos}, "Modified", {"newTodos": todos})

    def delegate(self, agent, work):
        parent, launch = self.agent, self.ask("Agent", {"description": f"Job of {agent}"})
        self.agent = agent
        work()
        self.agent = parent
        return self.answer(launch, f"agentId: {agent}", {"agentId": agent})

    def save(self, folder):
        """As the client does: a main file, and one for each subagent."""
        for agent in {record.get("agentId") for record in self.records} - {None}:
            own = [record for record in self.records if record.get("agentId") == agent]
            write_lines(folder / self.name / "subagents" / f"agent-{agent}.jsonl", own)
        main = [record for record in self.records if "agentId" not in record]
        return write_lines(folder / f"{self.name}.jsonl", main)

    def stream(self):
        events = [{"type": "system", "subtype": "init", "session_id": self.name, "cwd": self.cwd}]
        for record in self.records:
            event = {"type": record["type"], "message": record["message"], "uuid": record["uuid"]}
            event |= {"session_id": self.name, "parent_tool_use_id": record.get("agentId")}
            events.append(event | {"tool_use_result": record.get("toolUseResult")})
        return events

    def abbado(self):
        kinds = {"PreToolUse": "agent.tool_call", "PostToolUse": "agent.tool_result"}
        return [
            {"type": kinds[hook["hook_event_name"]], "run_id": self.name, "payload": hook}
            for hook in self.hooks
            if hook["hook_event_name"] in kinds
        ]


ORCHARD = [
    ("1", "Prune the pears", "completed"),
    ("2", "修剪苹果树 é", "in_progress"),
    ("3", "Mow the verge", "pending"),
]


def orchard(name="s1", **options):
    """A plain session whose tasks end as `ORCHARD`, after 8 tool calls and 9 replies."""
    session = Session(name, **options)
    session.prompt("Tidy the orchard")
    for _, subject, _ in ORCHARD:
        session.create(subject)
    session.start(1)
    session.edit("/work/orchard/pears.py")
    session.finish(1)
    session.start(2)
    session.bash("make apples")
    session.reply()
    return session


def codex_rollout(name="c1"):
    """`ORCHARD` as a Codex plan, with 2 tool calls and 2 replies."""
    plan = {"plan": [{"step": subject, "status": status} for _, subject, status in ORCHARD]}
    shell = {"command": ["bash", "-lc", "pytest -q"]}
    failed = {"output": "1 failed in 0.1s", "metadata": {"exit_code": 1}}

    def call(call_id, tool, given):
        given = json.dumps(given)
        return {"type": "function_call", "name": tool, "arguments": given, "call_id": call_id}

    def output(call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def tokens(replies):
        last = {"input_tokens": 1000, "cached_input_tokens": 400, "output_tokens": 50}
        total = {key: value * replies for key, value in last.items()}
        return {
            "type": "token_count",
            "info": {"total_token_usage": total, "last_token_usage": last},
        }

    def said(text):
        return {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": text}],
        }

    items = [
        ("session_meta", {"id": name, "cwd": "/work/orchard"}),
        ("response_item", said("<environment_context></environment_context>")),
        ("response_item", said("Tidy the orchard")),
        ("turn_context", {"model": "gpt-5-codex"}),
        ("response_item", call("k1", "update_plan", plan)),
        ("event_msg", tokens(1)),
        ("response_item", output("k1", "Plan updated")),
        ("event_msg", tokens(1)),
        ("response_item", call("k2", "shell", shell)),
        ("response_item", output("k2", json.dumps(failed))),
        ("event_msg", tokens(2)),
    ]
    return [
        {"timestamp": spelled(START + timedelta(seconds=n)), "type": kind, "payload": payload}
        for n, (kind, payload) in enumerate(items)
    ]


def each_format():
    session = orchard()
    return {
        "transcript": session.records,
        "hooks": session.hooks,
        "stream": session.stream(),
        "abbado": session.abbado(),
        "codex": codex_rollout(),
    }
