"""A transcript as clients 2.0.77 and 2.1.45 write it."""

from __future__ import annotations

import json
from datetime import datetime, timedelta
from pathlib import Path

from .planners import TaskPlanner, TodoPlanner
from .values import (
    TOKEN_KINDS,
    Call,
    Client,
    Source,
    Totals,
)
from .workbench import Workbench


class Transcript:
    """One JSONL file under construction: a session or one of its subagents."""

    def __init__(
        self,
        rng: Source,
        totals: Totals,
        client: Client,
        cwd: str,
        session_id: str,
        clock: datetime,
        agent_id: str | None = None,
    ):
        self.rng, self.totals, self.client = rng, totals, client
        self.cwd, self.session_id, self.clock, self.agent_id = cwd, session_id, clock, agent_id
        self.workbench = Workbench(rng, client, cwd)
        self.records: list[dict] = []
        self.agents: list[Transcript] = []
        self.origin: dict = {}  # for a subagent, the call that started it
        self.parent: str | None = None
        self.context_tokens = 0
        self.last_usage: dict = {}
        self.backups: dict[str, dict] = {}
        self.hooks = rng.choice([0, 0, 1, 3]) if client.progress else 0

    def tick(self, median_ms: int) -> str:
        self.clock += timedelta(milliseconds=self.rng.size(median_ms, 1.0, 3_600_000))
        return self.clock.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def add(self, body: dict, median_ms: int = 20, **trailing) -> str:
        """Append a record to the parent chain and return its uuid."""
        head = {"parentUuid": self.parent, "isSidechain": self.agent_id is not None}
        agent = {"agentId": self.agent_id} if self.agent_id else {}
        self.parent = self.rng.uuid()
        stamp = {"uuid": self.parent, "timestamp": self.tick(median_ms)}
        context = {
            "cwd": self.cwd,
            "sessionId": self.session_id,
            "version": self.client.version,
            "gitBranch": "main",
        }
        self.records.append(self.arrange(head, context, agent | body | stamp | trailing))
        return self.parent

    def arrange(self, head: dict, context: dict, body: dict) -> dict:
        return head | {"userType": "external"} | context | body

    def prompt(self, text: str, **extra) -> None:
        body = {"type": "user", "message": {"role": "user", "content": text}}
        if self.agent_id:
            self.add(body)
            return
        mode = {"permissionMode": "default"} if self.client.nested_agents else {}
        message_id = self.add(body, 60_000, **mode, **extra)
        snapshot = {
            "messageId": message_id,
            "trackedFileBackups": dict(self.backups),
            "timestamp": self.tick(1),
        }
        self.records.append(
            {
                "type": "file-history-snapshot",
                "messageId": message_id,
                "snapshot": snapshot,
                "isSnapshotUpdate": False,
            }
        )

    def usage(self) -> dict:
        rng = self.rng
        if self.context_tokens > 160_000:
            self.context_tokens = 20_000
        fresh = rng.size(900, 1.2, 40_000) if self.context_tokens else rng.randint(9_000, 20_000)
        usage = {
            "input_tokens": rng.randint(1, 12),
            "cache_creation_input_tokens": fresh,
            "cache_read_input_tokens": self.context_tokens,
            "output_tokens": 5 + rng.size(220, 1.0, 16_000),
            "service_tier": "standard",
            "cache_creation": {"ephemeral_1h_input_tokens": 0, "ephemeral_5m_input_tokens": fresh},
        }
        self.context_tokens += fresh
        self.totals.counts["api_responses"] += 1
        self.totals.tokens.update({kind: usage[kind] for kind in TOKEN_KINDS})
        self.last_usage = usage
        return usage

    def respond(self, tool_uses: list[dict]) -> list[str]:
        """Log one model response, a line per block; return the tool-use lines' uuids."""
        rng, blocks = self.rng, []
        if rng.chance(0.35):
            signature = rng.blob(450, 0.8, 8_000)
            blocks.append({"type": "thinking", "thinking": rng.prose(350), "signature": signature})
        if not tool_uses or rng.chance(0.5):
            blocks.append({"type": "text", "text": rng.prose(110 if tool_uses else 900)})
        blocks += tool_uses
        message = {
            "id": rng.api_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": self.client.model,
            "content": blocks,
            "stop_reason": "tool_use" if tool_uses else "end_turn",
            "stop_sequence": None,
            "usage": self.usage(),
        }
        return self.log_blocks(message, rng.api_id("req"))[len(blocks) - len(tool_uses) :]

    def log_blocks(self, message: dict, request_id: str) -> list[str]:
        unfinished = {"stop_reason": None, "usage": message["usage"] | {"output_tokens": 3}}
        uuids = []
        for block in message["content"]:
            part = message | {"content": [block]}
            if block is not message["content"][-1]:
                part |= unfinished
            body = {"message": part, "requestId": request_id, "type": "assistant"}
            uuids.append(self.add(body, 1_500))
        return uuids

    def request(self, calls: list[tuple[str, dict]]) -> list[tuple[str, str]]:
        """Log a response that asks for tools; return (tool-use id, line uuid) pairs."""
        blocks = [
            {"type": "tool_use", "id": self.rng.api_id("toolu"), "name": name, "input": tool_input}
            for name, tool_input in calls
        ]
        self.totals.tools.update(name for name, _ in calls)
        return list(zip((block["id"] for block in blocks), self.respond(blocks), strict=True))

    def progress(self, tool_id: str, data: dict, own_id: str | None = None) -> None:
        self.add(
            {
                "type": "progress",
                "data": data,
                "toolUseID": own_id or tool_id,
                "parentToolUseID": tool_id,
            }
        )

    def hook_progress(self, event: str, call: Call, tool_id: str) -> None:
        for number in range(self.hooks):
            data = {
                "type": "hook_progress",
                "hookEvent": event,
                "hookName": f"{event}:{call.name}",
                "command": f"{self.cwd}/.claude/hooks/check-{number}.sh",
            }
            self.progress(tool_id, data)

    def bash_progress(self, output: str, tool_id: str) -> None:
        seconds = self.rng.size(6, 1.0, 120)
        for second in range(seconds):
            so_far = output[: len(output) * second // seconds]
            data = {
                "type": "bash_progress",
                "output": so_far[-160:],
                "fullOutput": so_far,
                "elapsedTimeSeconds": second + 2,
                "totalLines": so_far.count("\n"),
            }
            self.progress(tool_id, data, f"bash-progress-{second}")

    def result(self, call: Call, tool_id: str, source: str) -> None:
        self.hook_progress("PreToolUse", call, tool_id)
        if self.client.progress and call.name == "Bash" and self.rng.chance(0.2):
            self.bash_progress(call.content, tool_id)
        block = {"tool_use_id": tool_id, "type": "tool_result", "content": call.content}
        if call.is_error:
            block = {"type": "tool_result", "content": call.content}
            block |= {"is_error": True, "tool_use_id": tool_id}
        elif call.is_error is False:
            block["is_error"] = False
        self.totals.counts["tool_errors"] += bool(call.is_error)
        self.log_result(block, call, source)
        self.hook_progress("PostToolUse", call, tool_id)
        if call.name == "Write" and len(self.backups) < 40:
            self.backups[call.input["file_path"].removeprefix(f"{self.cwd}/")] = {
                "backupFileName": None,
                "version": 1,
                "backupTime": self.tick(1),
            }

    def log_result(self, block: dict, call: Call, source: str) -> None:
        body = {"type": "user", "message": {"role": "user", "content": [block]}}
        text_only = self.agent_id and self.client.nested_agents
        detail = {} if text_only else {"toolUseResult": call.detail}
        self.add(body, 300, **detail, sourceToolAssistantUUID=source)

    def run(self, calls: list[Call]) -> None:
        requested = self.request([(call.name, call.input) for call in calls])
        for call, (tool_id, source) in zip(calls, requested, strict=True):
            self.result(call, tool_id, source)

    def work(self) -> None:
        self.run([self.workbench.call() for _ in range(self.rng.pick({1: 80, 2: 13, 3: 7}))])

    def delegate(self, planner: TaskPlanner | TodoPlanner | None) -> None:
        rng, client = self.rng, self.client
        name, prompt = "Agent" if client.modern else "Task", rng.prose(700, 0.5)
        tool_input = {
            "description": rng.title(),
            "prompt": prompt,
            "subagent_type": "general-purpose",
        }
        [(tool_id, source)] = self.request([(name, tool_input)])
        agent_id = "a" + rng.randbytes(8 if client.modern else 3).hex()
        agent = type(self)(
            rng, self.totals, client, self.cwd, self.session_id, self.clock, agent_id
        )
        calls_before = self.totals.tools.total()
        agent.prompt(prompt)
        for _ in range(rng.size(12, 0.7, 80)):
            agent.work()
        if isinstance(planner, TaskPlanner) and rng.chance(0.5):
            agent.run(planner.step())
        agent.respond([])
        agent.origin = {"description": tool_input["description"], "toolUseId": tool_id}
        self.agents.append(agent)
        if client.progress:
            self.mirror(agent, prompt, tool_id)
        answer = agent.records[-1]["message"]["content"]
        detail = {
            "status": "completed",
            "prompt": prompt,
            "agentId": agent_id,
            "content": answer,
            "totalDurationMs": abs(agent.clock - self.clock) // timedelta(milliseconds=1),
            "totalTokens": sum(agent.last_usage[kind] for kind in TOKEN_KINDS),
            "totalToolUseCount": self.totals.tools.total() - calls_before,
            "usage": agent.last_usage,
        }
        self.clock = max(self.clock, agent.clock)
        self.result(Call(name, tool_input, answer, detail), tool_id, source)

    def mirror(self, agent: Transcript, prompt: str, tool_id: str) -> None:
        """Repeat a subagent's tool traffic in this file as `progress` records."""
        for record in agent.records[1:]:
            if "message" in record and record["message"]["content"][0]["type"].startswith("tool"):
                data = {
                    "message": {k: record[k] for k in ("type", "message", "uuid", "timestamp")},
                    "normalizedMessages": [],
                    "type": "agent_progress",
                    "prompt": prompt,
                    "agentId": agent.agent_id,
                }
                self.progress(tool_id, data, f"agent_{self.rng.api_id('msg')}")

    def converse(self, steps: int, planner: TaskPlanner | TodoPlanner | None) -> None:
        rng = self.rng
        while steps > 0:
            self.prompt(rng.prose(140, 1.2))
            started = self.clock
            turn = min(steps, rng.size(12, 1.0, 150))
            steps -= turn
            for _ in range(turn):
                if planner and rng.chance(0.15):
                    self.run(planner.step())
                elif rng.chance(0.012):
                    self.delegate(planner)
                else:
                    self.work()
            self.respond([])
            elapsed = (self.clock - started) // timedelta(milliseconds=1)
            self.add({"type": "system", "subtype": "turn_duration", "durationMs": elapsed})

    def fork(self) -> Transcript:
        """Start a new session that opens with a copy of this one's history."""
        child = type(self)(
            self.rng, self.totals, self.client, self.cwd, self.rng.uuid(), self.clock
        )
        child.parent, child.context_tokens = self.parent, self.context_tokens
        child.records = [
            record | {"sessionId": child.session_id} for record in self.records if "uuid" in record
        ]
        return child

    def save(self, project: Path) -> None:
        if not self.agent_id:
            path = project / f"{self.session_id}.jsonl"
        elif self.client.nested_agents:
            path = project / self.session_id / "subagents" / f"agent-{self.agent_id}.jsonl"
        else:
            path = project / f"agent-{self.agent_id}.jsonl"
        encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
        text = "".join(encode(record) + "\n" for record in self.records)
        if self.rng.dirty and self.rng.chance(0.05):
            text += encode(self.records[-1])[:40]
        data = text.encode(errors="backslashreplace")  # a lone surrogate becomes a JSON escape
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        if self.agent_id and self.client.modern:
            meta = {"agentType": "general-purpose", **self.origin, "spawnDepth": 1}
            path.with_suffix(".meta.json").write_bytes(encode(meta).encode())
        kind = "subagent_files" if self.agent_id else "sessions"
        self.totals.counts.update({kind: 1, "lines": len(self.records), "bytes": len(data)})
        for agent in self.agents:
            agent.save(project)
