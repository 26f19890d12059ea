"""A scripted model on loopback: OpenAI's, Anthropic's, Gemini's and Bedrock's APIs."""

import base64
import gzip
import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "scripted-1"
PRICES = {MODEL: {"input": 10, "output": 100, "cache_read": 1, "cache_write": 12}}


class ModelServer:
    """Each step of the script is a tool's name and arguments. After the last, the model ends.

    In Chat Completions, a step with several sets of arguments makes those calls at once.
    `billed` has each reply's uncached input, output and cached tokens.

    `faults` says what happens to each of the next requests: None, an error status, `redirect`,
    or `drop`, which hangs up halfway. `edit(reply, events)` may change a reply, or wait.
    """

    def __init__(self, script=(), *, faults=(), is_gzipped=False, edit=None):
        self.script, self.requests, self.billed = script, [], []
        self.faults, self.is_gzipped, self.edit = list(faults), is_gzipped, edit
        self.lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with model.lock:
            fault = model.faults.pop(0) if model.faults else None
            if fault in (None, "drop"):
                n = len(model.requests)
                model.requests.append(body)
                model.billed.append(tokens := (400 + 90 * n, 20 + n, 600 + 10 * n))
        if fault == "redirect":
            return self.answer(307, b"", location=f"/moved{self.path}")
        if isinstance(fault, int):
            error = {"error": {"message": "Not now", "code": fault}}
            return self.answer(fault, json.dumps(error).encode(), **{"retry-after-ms": "1"})
        step = model.script[n] if n < len(model.script) else None
        if step is None and '"final_answer"' in json.dumps(body.get("tools")):
            step = ("final_answer", {"answer": "Finished"})
        api = next(api for word, api in _APIS.items() if word in self.path)
        reply, events = api(n, step, body, *tokens)
        if model.edit:
            model.edit(reply, events)
        data, headers = json.dumps(reply).encode(), {}
        if body.get("stream") or "streamGenerate" in self.path:
            names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
            lines = [f"{n}data: {json.dumps(e)}\n\n" for n, e in zip(names, events, strict=True)]
            data = "".join([*lines, "data: [DONE]\n\n" * (api is _chat)]).encode()
            headers["content-type"] = "text/event-stream"
        if self.path.endswith("-stream"):
            data = b"".join(map(_aws_frame, events))
            headers["content-type"] = "application/vnd.amazon.eventstream"
        if model.is_gzipped and self.headers["accept-encoding"] != "identity":
            data, headers["content-encoding"] = gzip.compress(data), "gzip"
        if fault == "drop":
            data, headers["content-length"] = data[: len(data) // 2], str(len(data))
        return self.answer(200, data, **headers)

    def answer(self, status, data, **headers):
        self.send_response(status)
        usual = {"content-type": "application/json", "content-length": str(len(data))}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


def _chat(n, step, body, fresh, output, cached):
    usage = {
        "prompt_tokens": fresh + cached,
        "completion_tokens": output,
        "total_tokens": fresh + cached + output,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    message = {"role": "assistant", "content": None if step else "Finished"}
    if step:
        functions = ({"name": step[0], "arguments": json.dumps(given)} for given in step[1:])
        message["tool_calls"] = [
            {"index": k, "id": f"c{n}-{k}", "type": "function", "function": function}
            for k, function in enumerate(functions)
        ]
    head = {"id": f"reply-{n}", "created": 1, "model": MODEL, "object": "chat.completion.chunk"}
    end = {"index": 0, "finish_reason": "tool_calls" if step else "stop"}
    events = [
        {**head, "choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {**head, "choices": [{**end, "delta": {}}]},
    ]
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    choices = [{**end, "message": message}]
    return {**head, "object": "chat.completion", "choices": choices, "usage": usage}, events


def _responses(n, step, body, fresh, output, cached):
    usage = {
        "input_tokens": fresh + cached,
        "output_tokens": output,
        "total_tokens": fresh + cached + output,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    item, place = {"id": f"item-{n}", "status": "completed"}, {"output_index": 0}
    deltas = []
    if step:
        item.update(type="function_call", call_id=f"c{n}", name=step[0])
        item["arguments"] = json.dumps(step[1])
    else:
        text = {"type": "output_text", "text": "Finished", "annotations": []}
        item.update(type="message", role="assistant", content=[text])
        delta = {"item_id": item["id"], "content_index": 0, "delta": "Finished", "logprobs": []}
        deltas = [{"type": "response.output_text.delta", **place, **delta}]
    head = {"id": f"reply-{n}", "object": "response", "created_at": 1, "model": MODEL}
    reply = {**head, "status": "completed", "output": [item], "usage": usage}
    events = [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", **place, "item": item},
        *deltas,
        {"type": "response.output_item.done", **place, "item": item},
        {"type": "response.completed", "response": reply},
    ]
    return reply, [{**event, "sequence_number": n} for n, event in enumerate(events)]


def _messages(n, step, body, fresh, output, cached):
    usage = {"input_tokens": fresh, "output_tokens": output, "cache_read_input_tokens": cached}
    block = {"type": "text", "text": "Finished"}
    empty, delta = {"text": ""}, {"type": "text_delta", "text": "Finished"}
    if step:
        block = {"type": "tool_use", "id": f"c{n}", "name": step[0], "input": step[1]}
        empty = {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}
    end = {"stop_reason": "tool_use" if step else "end_turn", "stop_sequence": None}
    head = {"id": f"reply-{n}", "type": "message", "role": "assistant", "model": MODEL}
    begun = {**head, "content": [], "usage": {**usage, "output_tokens": 1}}
    return {**head, **end, "content": [block], "usage": usage}, [
        {"type": "message_start", "message": begun},
        {"type": "content_block_start", "index": 0, "content_block": {**block, **empty}},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]


def _gemini(n, step, body, fresh, output, cached):
    usage = {
        "promptTokenCount": fresh + cached,
        "cachedContentTokenCount": cached,
        "candidatesTokenCount": output - 5,
        "thoughtsTokenCount": 5,
        "totalTokenCount": fresh + cached + output,
    }

    def chunk(parts, used, **end):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **end}
        head = {"responseId": f"reply-{n}", "modelVersion": MODEL}
        return {**head, "candidates": [candidate], "usageMetadata": used}

    if step:
        calls = [{"functionCall": {"name": step[0], "args": given}} for given in step[1:]]
        return (reply := chunk(calls, usage, finishReason="STOP")), [reply]
    return chunk([{"text": "Finished"}], usage, finishReason="STOP"), [
        chunk([{"text": "Fini"}], {"promptTokenCount": fresh + cached}),
        chunk([{"text": "shed"}], usage, finishReason="STOP"),
    ]


def _converse(n, step, body, fresh, output, cached):
    usage = {"inputTokens": fresh, "outputTokens": output, "cacheReadInputTokens": cached}
    end = {"usage": usage | {"totalTokens": fresh + output + cached}, "metrics": {"latencyMs": 1}}
    block, place = {"text": "Finished"}, {"contentBlockIndex": 0}
    events = [("contentBlockDelta", {**place, "delta": {"text": t}}) for t in ("Fini", "shed")]
    if step:
        use = {"toolUseId": f"c{n}", "name": step[0]}
        block = {"toolUse": use | {"input": step[1]}}
        events = [
            ("contentBlockStart", {**place, "start": {"toolUse": use}}),
            ("contentBlockDelta", {**place, "delta": {"toolUse": {"input": json.dumps(step[1])}}}),
        ]
    stop = {"stopReason": "tool_use" if step else "end_turn"}
    return {"output": {"message": {"role": "assistant", "content": [block]}}, **stop, **end}, [
        ("messageStart", {"role": "assistant"}),
        *events,
        ("contentBlockStop", place),
        ("messageStop", stop),
        ("metadata", end),
    ]


def _invoke(*given):
    reply, events = _messages(*given)
    encoded = (base64.b64encode(json.dumps(event).encode()).decode() for event in events)
    return reply, [("chunk", {"bytes": text}) for text in encoded]


def _aws_frame(event):
    named = {":event-type": event[0], ":message-type": "event", ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps(event[1]).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def _embeddings(n, step, body, fresh, output, cached):
    data = [{"object": "embedding", "index": 0, "embedding": [0.123456, 0.5]}]
    usage = {"prompt_tokens": fresh, "total_tokens": fresh}
    return {"object": "list", "model": MODEL, "data": data, "usage": usage}, []


_APIS = {
    "chat": _chat,
    "responses": _responses,
    "embeddings": _embeddings,
    "Content": _gemini,
    "converse": _converse,
    "invoke": _invoke,
    "": _messages,
}
