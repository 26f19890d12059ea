"""A scripted model behind OpenAI's chat completions API, to try supervision with no key."""

import json
import threading
import time
import uuid
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_SECONDS_PER_REPLY = 0.3  # Long enough to watch a loop, and to pause it.


@cache
def serve_model() -> str:
    """Serve a scripted model on this machine until Python exits, and return its base URL.

    It answers OpenAI's chat completions, streamed or not, with any key and model name. It only
    says whether the prompt's last line sounds `happy` or `unhappy`, and overlooks a "not" unless
    the prompt mentions negation. Its token counts are invented, and nothing is spent.
    """
    server = _Server(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, name="sample model", daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def _mood(prompt: str) -> str:
    line = prompt.strip().rpartition("\n")[2]
    is_happy = "great" in line or "fine" in line
    if "negation" in prompt and " not " in line:
        is_happy = not is_happy
    return "happy" if is_happy else "unhappy"


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # A map sends many requests at once.


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompt = "\n".join(str(message.get("content")) for message in request["messages"])
            reply = {"id": f"sample-{uuid.uuid4().hex}", "model": request["model"], "created": 0}
        except (ValueError, TypeError, KeyError, AttributeError):
            request = None
        if request is None or not self.path.endswith("/chat/completions"):
            error = "The sample model answers only chat completions, with a model and messages."
            self._send(400, "application/json", json.dumps({"error": {"message": error}}))
            return
        time.sleep(_SECONDS_PER_REPLY)
        message = {"role": "assistant", "content": _mood(prompt)}
        choice = {"index": 0, "finish_reason": "stop"}
        read = 4000 + 10 * len(prompt)
        reply["usage"] = {"prompt_tokens": read, "completion_tokens": 5, "total_tokens": read + 5}
        if request.get("stream"):
            reply |= {"object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}
            self._send(200, "text/event-stream", f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n")
        else:
            reply |= {"object": "chat.completion", "choices": [{**choice, "message": message}]}
            self._send(200, "application/json", json.dumps(reply))

    def _send(self, status: int, content_type: str, body: str) -> None:
        try:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())
        except ConnectionError:
            pass  # The cell was stopped.

    def log_message(self, format: str, *args: object) -> None:
        """Keep the requests out of the cell's output."""
