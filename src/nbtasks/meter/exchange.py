"""One request to a model and its reply, whichever HTTP client carries them."""

import _thread
import gc
import json
import re
import threading
import time
import warnings
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw

from nbtasks.core.errors import InvalidInput, NbtasksWarning, Stopped, is_stop_button
from nbtasks.core.secrets import excerpt
from nbtasks.core.tool_values import Fields, as_list, as_object, first_text
from nbtasks.meter import prices
from nbtasks.meter.endpoints import Api, posted_to
from nbtasks.meter.replies import EVENT_END, Reply, events_in, loaded, read_reply
from nbtasks.meter.scope import OR_REMOVE_IT, Bill, Tokens, Turn, recording
from nbtasks.meter.transcript import LONGEST_TEXT, Transcript, words_of

_MODEL_IN_PATH = re.compile(r"/(?:models|deployments)/([^/:]+)")
_BEDROCK_MODEL = re.compile(r"/model/(?:.+/)?([^/]+)/(?:converse|invoke)[a-z-]*$")
_MODEL_IN_FORM = re.compile(rb'name="model"\r\n\r\n([^\r]*)')
_BEDROCK_COUNTS = ("input", "output", "cache-read-input", "cache-write-input")
_CONVERSATION = ("messages", "contents", "prompt")
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_LAST_EVENT = re.compile(
    rb'data: ?\[DONE\]\s|"type": ?"(?:message_stop|response\.(?:completed|incomplete))"'
)
_EVENT = re.compile(rb"(?s).*?\r?\n\r?\n")
_NO_CHOICES = re.compile(rb'"choices": ?(?:\[\s*\]|null)')
# What the clients raise when they give up on a reply, and not on connecting.
_TIMEOUTS = ("ReadTimeout", "ReadTimeoutError", "SocketTimeoutError", "TimeoutError")

# The collector calls these with "start" or "stop", and a new dict. They are all C, since Python
# code there would swallow an interrupt, and could freeze a profiler: see `without_gc`.
_this_threads_phases = threading.local()
_phases_in_order: dict[str, object] = {}
gc.callbacks += [
    partial(setattr, _this_threads_phases),
    _phases_in_order.pop,
    _phases_in_order.__setitem__,
]


def _is_in_the_collector() -> bool:
    start = getattr(_this_threads_phases, "start", None)
    return start is not None and start is list(_phases_in_order.values())[-1]


def recognise(address: str, body: bytes) -> "Exchange | None":
    """The exchange for a request whose path is that of a model's API, if its body is too."""
    if named := body.startswith(b"--") and _MODEL_IN_FORM.search(body):
        body = msgspec.json.encode({"model": named[1].decode(errors="replace")})
    fields: dict[str, Raw] = _split(body, dict[str, Raw]) or {}
    fitting = (one for one in posted_to(address) if not one.keys or fields.keys() & one.keys)
    return next((Exchange(one.api, address, fields) for one in fitting), None)


def _split(data: bytes | Raw, kind: Any) -> Any:
    """A JSON object or array whose values stay undecoded, since most were in the last request."""
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError:
        return None
    except (msgspec.DecodeError, ValueError, RecursionError):
        value = loaded(data)  # It may hold a lone surrogate, which some servers take.
        if isinstance(value, dict):
            return {name: Raw(json.dumps(item)) for name, item in value.items()}
        return [Raw(json.dumps(item)) for item in value] if isinstance(value, list) else None


@contextmanager
def _never_failing() -> Iterator[None]:
    """A fault in our reading never breaks the caller's request."""
    try:
        yield
    except Exception as error:
        message = f"A model request could not be fully metered: {error!r:.200}"
        with suppress(NbtasksWarning):  # Where warnings are errors.
            warnings.warn(message, NbtasksWarning, stacklevel=2)


class Exchange:
    """Call `begin`, then `replied` or `failed`, then `feed` for each piece, and `close`."""

    _turn: Turn | None = None  # Whoever ends the exchange takes it, in one atomic step.

    def __init__(self, api: Api | None, address: str, fields: dict[str, Raw]) -> None:
        self.api, self._address, self._body, self._made_at = api, address, fields, time.time()
        self._on_bedrock = _BEDROCK_MODEL.search(address)
        named, in_path = self._field("model"), self._on_bedrock or _MODEL_IN_PATH.search(address)
        self.model = named if isinstance(named, str) else in_path[1] if in_path else None
        self._host = prices.host_at(address)
        self._data, self._passed = bytearray(), 0
        self.hides_usage = self.reads_ahead = False
        # What the reply's headers state.
        self._billed: float | None = None
        self._tokens: Tokens | None = None

    def _field(self, name: str) -> Any:
        return loaded(self._body[name]) if name in self._body else None

    def is_priced(self) -> bool:
        """Where the request names no model, or the gateway states each cost, the reply decides."""
        if self.api is None:  # One batch could spend any budget, so not even the first is sent.
            raise Stopped(
                f"A budget is set, but a request to {urlsplit(self._address).path} gives no usage, "
                f"so it cannot be counted. Send it outside the task, {OR_REMOVE_IT}",
                code="no_usage",
            )
        try:
            return (
                not self.model
                or self._host == "openrouter"
                or prices.is_priced(self.model, self._host)
            )
        except InvalidInput as error:  # An SDK would retry it, and report a failed connection.
            raise Stopped(str(error), code="no_price") from None

    def tool_names(self) -> Iterator[str]:
        """Of the tools that the request offers the model."""
        offered = self._field("tools") or self._field("functions")
        offered = offered or as_object(self._field("toolConfig")).get("tools")
        for tool in map(as_object, as_list(offered)):
            declared = tool.get("functionDeclarations") or tool.get("function_declarations")
            inner = tool.get("function") or tool.get("custom") or tool.get("toolSpec")
            for one in as_list(declared) or [inner or tool]:
                yield first_text(as_object(one), "name") or ""

    def begin(self, turn: Turn, headers: Any = None) -> bytes | None:
        """Returns the body to send in place of the caller's, if that would get no usage."""
        self._turn, self._since, self.reads_ahead = turn, time.time(), turn.reads_ahead
        with _never_failing():
            is_continued = any(map(self._field, ("previous_response_id", "conversation")))
            self._transcript(turn).add_request(turn, self._messages(), is_continued, self._made_at)
        turn.log.write("request", since=self._since)
        if turn.has_budget and self.api == "chat" and self._field("stream"):
            options = as_object(self._field("stream_options"))
            # An AWS signature covers the body, so that must stay as it is.
            is_signed = any(str(text).startswith("AWS4-") for text in dict(headers or ()).values())
            if not options.get("include_usage") and not is_signed:
                self.hides_usage = True
                asked = {"stream_options": options | {"include_usage": True}}
                return msgspec.json.encode(self._body | asked)
        return None

    @staticmethod
    def _transcript(turn: Turn) -> Transcript:
        kept: dict[Any, Transcript] = turn.log.transcript
        return kept.get(Transcript) or kept.setdefault(Transcript, Transcript())

    def _messages(self) -> list[bytes]:
        found = []
        for name in self._body.keys() & _SYSTEM:
            given = self._field(name)
            content = given.get("parts") if isinstance(given, dict) else given
            found.append(json.dumps({"role": "system", "content": content}).encode())
        names = ("input",) if self.api in ("responses", "interactions") else _CONVERSATION
        for raw in (self._body[name] for name in names if name in self._body):
            found += map(bytes, _split(raw, list[Raw]) or [raw])
        return found

    def is_refused(self, status: int) -> bool:
        """Whether to send the caller's own body after all: some servers reject our option."""
        is_refused = self.hides_usage and status in (400, 422)
        self.hides_usage &= not is_refused
        return is_refused

    def replied(self, status: int, header: Callable[[str], str | None]) -> bool:
        """Whether this is a model's reply, whose body we need."""
        if not 200 <= status < 300:
            self.release()
        elif self.api is None:
            self.close(is_whole=True)
        elif turn := self._turn:
            with _never_failing():  # LiteLLM's proxy states zero for a cost that it does not know.
                self._billed = float(header("x-litellm-response-cost") or 0) or None
                counts = [
                    int(header(f"x-amzn-bedrock-{n}-token-count") or 0) for n in _BEDROCK_COUNTS
                ]
                self._tokens = Tokens(*counts) if any(counts) else None
            turn.set_reading(False)
        return 200 <= status < 300 and self.api is not None

    def failed(self, error: BaseException) -> None:
        """A server bills for a reply that its caller no longer waits for."""
        is_cancelled = is_stop_button(error) and self._turn and self._turn.floor
        if is_cancelled or type(error).__name__ in _TIMEOUTS:
            self.close()
        self.release()

    def release(self) -> None:
        if turn := self.__dict__.pop("_turn", None):
            turn.release()

    def set_reading(self, is_reading: bool) -> None:
        if turn := self._turn:
            turn.set_reading(is_reading)

    def feed(self, piece: bytes) -> bytes:
        """Take decoded bytes, and return those that are the caller's."""
        data, start = self._data, self._passed
        searched = max(start, len(data) - 3)
        data += piece
        for found in EVENT_END.finditer(data, searched):
            self._passed = found.end()
        events = bytes(data[start : self._passed])
        if _LAST_EVENT.search(events):  # The caller may never read past it.
            self.close(is_whole=True)
        if not self.hides_usage:
            return piece
        if not _NO_CHOICES.search(events):
            return events
        return b"".join(event for event in _EVENT.findall(events) if not _is_only_usage(event))

    def finish(self) -> bytes:
        """The body has ended. Returns what the caller has not had yet."""
        rest = bytes(self._data[self._passed :]) if self.hides_usage else b""
        self.close(is_whole=bool(_LAST_EVENT.search(self._data[-30:] + b"\n")), has_ended=True)
        return b"" if _NO_CHOICES.search(rest) and _is_only_usage(rest) else rest

    def tee(self, pieces: Iterable[bytes], feed: Callable[[bytes], bytes]) -> Iterator[bytes]:
        try:
            self.set_reading(True)
            for piece in pieces:
                if passed := feed(piece):
                    self.set_reading(False)
                    yield passed
                    self.set_reading(True)
            if rest := self.finish():
                yield rest
        finally:
            self.close()

    async def tee_async(
        self, pieces: AsyncIterable[bytes], feed: Callable[[bytes], bytes]
    ) -> AsyncIterator[bytes]:
        source: Any = aiter(pieces)
        try:
            self.set_reading(True)
            async for piece in source:
                if passed := feed(piece):
                    self.set_reading(False)
                    yield passed
                    self.set_reading(True)
            if rest := self.finish():
                yield rest
        finally:
            self.close()
            if hasattr(source, "aclose"):
                await source.aclose()

    def close(self, *, is_whole: bool = False, has_ended: bool = False) -> None:
        """Charge for what has come. Later calls do nothing."""
        if (turn := self.__dict__.pop("_turn", None)) is None:
            return
        if _is_in_the_collector():  # This thread may hold a lock that charging takes.
            _thread.start_new_thread(self._charge, (turn, is_whole, has_ended))
        else:
            self._charge(turn, is_whole, has_ended)

    def __del__(self) -> None:
        self.close()

    def _charge(self, turn: Turn, is_whole: bool, has_ended: bool) -> None:
        reply, data, bill = Reply(), bytes(self._data), Bill(self.model, None, None)
        runs: list[Reply] = []
        with _never_failing():
            reply = read_reply(self.api, data) if self.api else reply
            reply.tokens = reply.tokens or self._tokens
            reply.terms = reply.terms._replace(billed=self._billed or reply.terms.billed)
            runs, bill = [reply, *reply.other_runs], bill._replace(tokens=reply.tokens)
            bill = self._bill(runs)
        if reply.is_error and not reply.tokens and not reply.is_streamed:
            turn.release()  # Some gateways report an error under a status of success.
            return
        if reply.is_streamed:
            is_whole = is_whole or (reply.is_finished and (has_ended or bool(reply.tokens)))
        else:
            is_whole = has_ended or bool(reply.tokens)
        is_dropped = not is_whole or (reply.is_error and not reply.tokens)
        with _never_failing():
            charged = turn.charge(bill, dropped=is_dropped)
            # Its reservation was more, or some tokens cost more than the log could tell.
            if charged and (charged != bill.cost or self._surcharge(reply)):
                reply.terms, runs = reply.terms._replace(billed=charged), [reply]
            said = words_of(reply.messages)
            if self.api == "embeddings":
                said = f"[embeddings, {len(data):,} bytes]"
            text = excerpt(said, LONGEST_TEXT) if recording() == "text" else None
            self._log(
                turn, reply, {"text": text or None} | ({"dropped": True} if is_dropped else {})
            )
            for run in runs[1:]:
                self._log(turn, run, {})
            self._transcript(turn).add_reply(turn, reply.messages)

    def _bill(self, runs: list[Reply]) -> Bill:
        reply = runs[0]
        # A server may answer under a name of its own for the model that was asked for.
        names = [name for name in (reply.model, self.model) if name]
        if self._on_bedrock:  # Only its own name tells the region, on which the price depends.
            names.reverse()
        priced = (name for name in names if prices.is_priced(name, self._host))
        reply.model = next(priced, names[0] if names else None)
        for run in runs:
            run.model, run.terms = run.model or reply.model, run.terms._replace(host=self._host)
        if reply.tokens is None:
            return Bill(reply.model, None, reply.terms.billed)
        counted = [(run, run.tokens) for run in runs if run.tokens]
        costs = [
            prices.reply_cost(run.model, *tokens, terms=run.terms, time=self._since)
            for run, tokens in counted
        ]
        total = Tokens(*map(sum, zip(*(tokens for _, tokens in counted), strict=True)))
        cost = None if None in costs else sum(filter(None, costs)) + self._surcharge(reply)
        return Bill(reply.model, total, cost)

    def _surcharge(self, reply: Reply) -> float:
        return prices.media_surcharge(reply.model, reply.media, reply.terms, self._since)

    def _log(self, turn: Turn, run: Reply, more: Fields) -> None:
        usage, terms = run.tokens and run.tokens._asdict(), run.terms.to_json()
        fields = {"id": run.id, "model": run.model, "usage": usage, "terms": terms}
        turn.log.write("reply", since=self._since, **fields, **more)


def _is_only_usage(event: bytes) -> bool:
    return any(chunk.get("usage") and not chunk.get("choices") for chunk in events_in(event))
