"""A transcript as client 2.1.358 writes it."""

from __future__ import annotations

from .transcript import Transcript
from .values import (
    ANNOUNCED_TOOLS,
    WORDS,
    Call,
)


class ModernTranscript(Transcript):
    """The newest format, which also logs every API request and the prompt behind it."""

    def __init__(self, *args):
        super().__init__(*args)
        self.prompt_id = self.request_ref = self.shape_hash = None
        self.unsent: list[dict] = []  # user-side blocks that the next request will carry
        self.request_count = 0

    def arrange(self, head: dict, context: dict, body: dict) -> dict:
        prompt = {"promptId": self.prompt_id} if body["type"] == "user" else {}
        limits = {"toolLimits": {"tools": ["*"]}} if self.agent_id else {}
        origin = {"userType": "external", "entrypoint": "cli"}
        return head | prompt | body | origin | context | limits

    def note(self, kind: str, **fields) -> None:
        """Append a bookkeeping record that is outside the parent chain."""
        self.records.append({"type": kind, "sessionId": self.session_id, **fields})

    def attach(self, attachment: dict, text: str | None = None) -> None:
        rendered = {}
        if text:
            content = f"<system-reminder>\n{text}\n</system-reminder>"
            rendered = {"rendered": [{"content": content}], "renderedRole": "system"}
        self.add({"attachment": attachment, "type": "attachment"}, 2, **rendered)

    def prompt(self, text: str, **extra) -> None:
        self.prompt_id = self.rng.uuid()
        if not self.agent_id:
            self.note("queue-operation", operation="enqueue", timestamp=self.tick(1), content=text)
            self.note("queue-operation", operation="dequeue", timestamp=self.tick(1))
        super().prompt(text, promptSource="typed", rowSource="local", turnOrigin="human", **extra)
        self.unsent.append({"type": "text", "text": text})
        if not self.agent_id:
            self.note("last-prompt", lastPrompt=text[:200], leafUuid=self.parent)

    def log_prompt_shape(self) -> None:
        """Log the system prompt and tool schemas, which name tools without calling them."""
        system = self.rng.system_prompt[: 2 if self.agent_id else None]
        tools = self.rng.tool_schemas
        snapshot = {"type": "prompt_snapshot", "systemPrompt": system}
        self.attach(snapshot | ({"tools": tools} if self.request_count else {}))
        self.shape_hash = self.rng.digest()
        self.note(
            "api-request-shape",
            shapeHash=self.shape_hash,
            timestamp=self.tick(1),
            version=self.client.version,
            shape={"system": [{"type": "text", "text": "\n".join(system)}], "tools": tools},
        )

    def log_request(self) -> None:
        if self.request_count < 2:
            self.log_prompt_shape()
        text = f"<total_tokens>{15_000_000 - self.context_tokens} tokens left</total_tokens>"
        self.attach({"type": "total_tokens_reminder", "text": text}, text)
        digest, base = self.rng.digest(), self.request_ref
        self.note("api-request-blob", hash=digest, message={"role": "user", "content": self.unsent})
        self.unsent, self.request_ref = [], self.rng.uuid()
        self.note(
            "api-request",
            id=self.request_ref,
            timestamp=self.tick(1),
            version=self.client.version,
            querySource="sdk",
            shapeHash=self.shape_hash,
            params={
                "model": self.client.model,
                "betas": [f"{word}-feature-2026-01-01" for word in WORDS[:6]],
                "max_tokens": 32_000,
                "thinking": {"budget_tokens": 31_999, "type": "enabled"},
            },
            thread={"type": "none"},
            echoWireToolInputs=False,
            **({"base": base} if base else {}),
            keep=2 * self.request_count,
            tail=[digest],
            cacheControl=[{"path": ["system", n], "value": {"type": "ephemeral"}} for n in (0, 1)],
            requestDigest=self.rng.digest(),
        )
        self.request_count += 1

    def log_blocks(self, message: dict, request_id: str) -> list[str]:
        self.log_request()
        usage = message["usage"] | {
            "output_tokens_details": {"thinking_tokens": 0},
            "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
            "inference_geo": "",
            "iterations": [],
            "speed": "standard",
            "fallback_credit": None,
        }
        uuids = []
        for index, block in enumerate(message["content"]):
            is_call = block["type"] == "tool_use"
            if is_call and not self.agent_id and block["name"] in ANNOUNCED_TOOLS:
                self.note(
                    "call-started",
                    timestamp=self.tick(1),
                    toolUseId=block["id"],
                    name=block["name"],
                    input=block["input"],
                    promptUuid=self.prompt_id,
                    lastRowUuid=self.parent,
                )
            body = {
                "message": message | {"content": [block], "usage": usage, "stop_details": None},
                **({"toolInputStreamMs": self.rng.randint(1, 900)} if is_call else {}),
                "apiBlockIndex": index,
                "requestId": request_id,
                "requestRef": self.request_ref,
                "requestedModel": self.client.model,
                "promptCacheRequested": "5m",
                **({"attributionAgent": "general-purpose"} if self.agent_id else {}),
                "type": "assistant",
            }
            uuids.append(self.add(body, 1_500, perTurnEffort=None, madeBy="model"))
        if len(uuids) > 2:
            echo = {"role": "assistant", "content": message["content"]}
            self.note("api-request-blob", hash=self.rng.digest(), message=echo)
        return uuids

    def log_result(self, block: dict, call: Call, source: str) -> None:
        self.unsent.append(block)
        fields = {
            "toolUseResult": call.detail,
            **({"sandboxed": False} if call.name == "Bash" else {}),
            "sourceToolAssistantUUID": source,
            "toolResultScreened": False,
            "permissionDecision": {"decision": "accept", "source": "config"},
        }
        if self.agent_id:
            del fields["toolUseResult"]
        if self.agent_id or call.is_error:
            del fields["toolResultScreened"]
        self.add({"type": "user", "message": {"role": "user", "content": [block]}}, 300, **fields)
