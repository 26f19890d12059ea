"""Run a real Claude Code client against a scripted Messages API on loopback."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path


def call(name, **arguments):
    return {"type": "tool_use", "name": name, "input": arguments}


def has_only_loopback():
    routes = Path("/proc/net/route")
    return routes.exists() and len(routes.read_text().splitlines()) <= 1


class ScriptedApi(ThreadingHTTPServer):
    """Answers the main agent with `turns`: each a tool call, or a function that returns one."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.turns, self.requests, self._ids = [], [], count(1)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply_to(self, body):
        block = None
        if body.get("tools") and "Warmup" not in json.dumps(body["messages"][0])[-200:]:
            self.requests.append(body)
            turn = self.turns.pop(0) if self.turns else None
            block = turn() if callable(turn) else turn
        number = next(self._ids)
        return {
            "id": f"msg_{number:024}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [
                {**block, "id": f"toolu_{number:024}"} if block else {"type": "text", "text": "Ok."}
            ],
            "stop_reason": "tool_use" if block else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 1_000, "output_tokens": 200, "cache_read_input_tokens": 50},
        }

    def handle_error(self, request, client_address):
        pass  # A killed client hangs up.


def _stream(message):
    [block] = message["content"]
    if block["type"] == "text":
        opening, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        opening = {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    events = {
        "message_start": {"message": {**message, "content": [], "stop_reason": None}},
        "content_block_start": {"index": 0, "content_block": {**block, **opening}},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": ending, "usage": message["usage"]},
        "message_stop": {},
    }
    return "".join(
        f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"
        for kind, fields in events.items()
    )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        kind = "application/json"
        if self.path.partition("?")[0] != "/v1/messages":
            text = json.dumps({"input_tokens": 10})
        elif body.get("stream"):
            kind, text = "text/event-stream", _stream(self.server.reply_to(body))
        else:
            text = json.dumps(self.server.reply_to(body))
        self.send_response(200)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def texts(value):
    """Every string in a request, joined."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return "\n".join(map(texts, value))
    return value if isinstance(value, str) else ""


class Client:
    """A headless client with an empty environment, a dummy key, and nothing of ours on its PATH."""

    def __init__(self, program, api, project, home):
        self._command = [shutil.which("node"), program] if program.endswith(".js") else [program]
        self._api, self.project, self._process = api, project, None
        self.environment = {
            "HOME": str(home),
            "CLAUDE_CONFIG_DIR": str(home / ".claude"),
            "XDG_STATE_HOME": str(home / ".local" / "state"),
            "TMPDIR": str(home),
            "CLAUDE_CODE_TMPDIR": str(home),
            "PATH": os.defpath,
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "ANTHROPIC_API_KEY": "dummy-key",
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{api.server_port}",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "CLAUDE_CODE_ENABLE_TASKS": "1",  # Or 2.1.101 has only TodoWrite when headless.
        }
        printed = subprocess.check_output([*self._command, "--version"], env=self.environment)
        self.version = tuple(map(int, printed.split()[0].split(b".")))

    def run(self, turns, *arguments, model="claude-sonnet-4-5", is_stopped=False):
        """One session. Returns the requests of its main agent."""
        self._api.turns, self._api.requests = list(turns), []
        self._process = subprocess.Popen(
            [*self._command, "-p", "Carry on.", "--model", model, *arguments],
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
        )
        try:
            self._process.wait(120)
        finally:
            self.kill()
        assert is_stopped or not self._api.turns, "the client stopped before the script did"
        return self._api.requests

    @contextmanager
    def in_a_terminal(self, turns, *arguments):
        """An interactive session. Yields a function that types."""
        self._api.turns, self._api.requests = list(turns), []
        state = {
            "hasCompletedOnboarding": True,
            "theme": "dark",
            "customApiKeyResponses": {"approved": ["dummy-key"], "rejected": []},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
        }
        folder = Path(self.environment["CLAUDE_CONFIG_DIR"])
        folder.mkdir(exist_ok=True)
        (folder / ".claude.json").write_text(json.dumps(state))
        ours, theirs = os.openpty()
        self.screen = bytearray()

        def watch():
            with suppress(OSError):
                while shown := os.read(ours, 65536):
                    self.screen += shown

        self._process = subprocess.Popen(
            [
                *self._command,
                *arguments,
                "--model",
                "claude-sonnet-4-5",
                "--permission-mode",
                "default",
                "Carry on.",
            ],
            cwd=self.project,
            env={**self.environment, "TERM": "xterm", "COLUMNS": "120", "LINES": "40"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
        os.close(theirs)
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield lambda keys: os.write(ours, keys)
        finally:
            self.kill()
            self._process.wait()
            print(self.screen[-3000:].decode(errors="replace"))

    def kill(self):
        self._process.kill()
