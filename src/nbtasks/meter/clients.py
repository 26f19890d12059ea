"""Wrap the clients that model SDKs send through. Other traffic passes untouched."""

import copy
import functools
import io
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import TYPE_CHECKING, Any

from nbtasks.meter.endpoints import MAY_BE_PAID, address_of, is_model_socket
from nbtasks.meter.scope import Supervision, Turn, current_scope, recording
from nbtasks.meter.threads import Function, around

if TYPE_CHECKING:  # It loads the price table, which a cell that calls no model does not need.
    from nbtasks.meter.exchange import Exchange

# One client can be another's transport, as aiohttp is for httpx in LiteLLM.
_is_sending = ContextVar("nbtasks_is_sending", default=False)


def _is_metering() -> bool:
    return current_scope() is not None and not _is_sending.get() and recording() != "off"


def _may_be_model(method: str, url: object) -> bool:
    if method.upper() != "POST" or current_scope() is None:
        return False
    return bool(MAY_BE_PAID.search(address_of(getattr(url, "path", url)))) and _is_metering()


def _recognise(url: object, body: object) -> "Exchange | None":
    from nbtasks.meter.exchange import recognise

    data = body.encode("utf-8", "replace") if isinstance(body, str) else body
    return recognise(address_of(url), bytes(data) if isinstance(data, bytes | bytearray) else b"")


def _exchange_for(request: Any) -> "Exchange | None":
    """For a request whose body is at hand."""
    is_model = _may_be_model(request.method, request.url)
    return _recognise(request.url, request.body) if is_model else None


def _status(response: Any) -> int:
    return int(getattr(response, "status_code", None) or response.status)


@contextmanager
def _sending(exchange: "Exchange") -> Iterator[None]:
    token = _is_sending.set(True)
    try:
        yield
    except BaseException as error:
        exchange.failed(error)
        raise
    finally:
        _is_sending.reset(token)


def _scope_for(exchange: "Exchange") -> Supervision | None:
    """None if it has just ended in another thread, or an agent will report what we cannot read."""
    scope = current_scope()
    return None if scope and exchange.api is None and scope.awaits_report() else scope


def _send(exchange: "Exchange", headers: Any, send: Callable[[bytes | None], Any]) -> Any:
    """`send` is given the body to use, or None for the caller's own."""
    if (scope := _scope_for(exchange)) is None:
        return send(None)
    turn = scope.admit(exchange.model, exchange.is_priced, exchange.tool_names)
    with _sending(exchange):
        response = send(exchange.begin(turn, headers))
        if exchange.is_refused(_status(response)):
            response.close()
            response = send(None)
        return response


async def _send_async(
    exchange: "Exchange", headers: Any, send: Callable[[bytes | None], Awaitable[Any]]
) -> Any:
    if (scope := _scope_for(exchange)) is None:
        return await send(None)
    turn = await scope.admit_async(exchange.model, exchange.is_priced, exchange.tool_names)
    with _sending(exchange):
        response = await send(exchange.begin(turn, headers))
        if exchange.is_refused(_status(response)):
            await (response.aclose() if hasattr(response, "aclose") else response.read())
            response = await send(None)
        return response


class _HttpxStream:
    """Stands in for a response's stream, whose bytes are still compressed."""

    def __init__(self, exchange: "Exchange", response: Any) -> None:
        self._stream, self._exchange = response.stream, exchange
        self._decoder = type(response)(
            200, headers=response.headers, stream=self._stream
        )._get_content_decoder()
        if exchange.hides_usage:  # The caller gets other bytes than these describe.
            for name in ("content-encoding", "content-length"):
                response.headers.pop(name, None)

    def _feed(self, raw: bytes) -> bytes:
        try:
            decoded = self._decoder.decode(raw) if raw else b""
            piece = decoded if isinstance(decoded, bytes) else b"".join(decoded)
        except Exception:
            if self._exchange.hides_usage:
                raise
            return raw  # The caller's own decoder raises the same.
        passed = self._exchange.feed(piece)
        return passed if self._exchange.hides_usage else raw

    def __iter__(self) -> Iterator[bytes]:
        return self._exchange.tee(self._stream, self._feed)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._exchange.tee_async(self._stream, self._feed)

    def close(self) -> None:
        self._exchange.close()
        self._stream.close()

    async def aclose(self) -> None:
        self._exchange.close()
        await self._stream.aclose()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def patch_httpx(httpx: ModuleType) -> None:
    """For httpx and httpx2. On the class, so that it reaches the clients that exist already."""
    original, original_async = httpx.Client.send, httpx.AsyncClient.send
    sync_stream = type("MeteredStream", (_HttpxStream, httpx.SyncByteStream), {})
    async_stream = type("MeteredStream", (_HttpxStream, httpx.AsyncByteStream), {})

    def with_body(request: Any, body: bytes | None) -> Any:
        if body is None:
            return request
        sizes = (b"content-length", b"transfer-encoding")
        headers = [pair for pair in request.headers.raw if pair[0].lower() not in sizes]
        options = {"headers": headers, "content": body, "extensions": request.extensions}
        return httpx.Request(request.method, request.url, **options)

    def watch(exchange: "Exchange", response: Any, stream_type: type) -> None:
        if not exchange.replied(response.status_code, response.headers.get):
            return
        if response.is_closed:  # A transport or an event hook has read it.
            response._content = (
                exchange.feed(getattr(response, "_content", b"")) + exchange.finish()
            )
        else:
            response.stream = stream_type(exchange, response)

    @functools.wraps(original)
    def send(client: Any, request: Any, **options: Any) -> Any:
        is_model = _may_be_model(request.method, request.url)
        if not (exchange := is_model and _recognise(request.url, request.read())):
            return original(client, request, **options)
        lazily = functools.partial(original, client, **options | {"stream": True})
        response = _send(exchange, request.headers, lambda b: lazily(with_body(request, b)))
        try:
            watch(exchange, response, sync_stream)
            if exchange.reads_ahead or not options.get("stream"):
                response.read()
        except BaseException:
            response.close()
            raise
        return response

    @functools.wraps(original_async)
    async def send_async(client: Any, request: Any, **options: Any) -> Any:
        is_model = _may_be_model(request.method, request.url)
        if not (exchange := is_model and _recognise(request.url, await request.aread())):
            return await original_async(client, request, **options)
        lazily = functools.partial(original_async, client, **options | {"stream": True})
        response = await _send_async(
            exchange, request.headers, lambda b: lazily(with_body(request, b))
        )
        try:
            watch(exchange, response, async_stream)
            if exchange.reads_ahead or not options.get("stream"):
                await response.aread()
        except BaseException:
            await response.aclose()
            raise
        return response

    # Not through `around`, whose extra call all other traffic would pay for.
    httpx.Client.send, httpx.AsyncClient.send = send, send_async


def patch_aiohttp(aiohttp: ModuleType) -> None:
    """Async google-genai uses it wherever it is installed."""
    import asyncio

    class NoFlowControl:
        """A reader's protocol. The whole reply is held in memory anyway."""

        connected = True

        def __getattr__(self, name: str) -> Function:
            return lambda *args, **options: None

    class Relay(aiohttp.StreamReader):  # type: ignore[misc,name-defined]
        """What the caller reads from, while a task reads the real stream."""

        def __init__(self, pieces: AsyncIterator[bytes]) -> None:
            super().__init__(NoFlowControl(), 1 << 30, loop=asyncio.get_running_loop())
            self.task = asyncio.create_task(self.fill(pieces))

        async def fill(self, pieces: AsyncIterator[bytes]) -> None:
            try:
                async for piece in pieces:
                    self.feed_data(piece)
                self.feed_eof()
            except Exception as error:
                super().set_exception(error)

        def set_exception(self, *args: Any) -> None:
            self.task.cancel()  # The caller has closed the response.
            super().set_exception(*args)

    @around(aiohttp.ClientSession, "_request")
    async def request(
        original: Function, session: Any, method: str, str_or_url: Any, **options: Any
    ) -> Any:
        exchange = None
        if _may_be_model(method, str_or_url):
            given = options.get("json")
            body = options.get("data") if given is None else session.json_serialize(given)
            exchange = _recognise(str_or_url, body)
        if exchange is None:
            return await original(session, method, str_or_url, **options)

        async def send(body: bytes | None) -> Any:
            payload = body and aiohttp.BytesPayload(body, content_type="application/json")
            changed = {"json": None, "data": payload} if payload else {}
            return await original(session, method, str_or_url, **options | changed)

        response = await _send_async(exchange, options.get("headers"), send)
        if exchange.replied(response.status, response.headers.get):
            response.content = Relay(exchange.tee_async(response.content.iter_any(), exchange.feed))
        return response


def patch_requests(adapters: ModuleType) -> None:
    """google-genai uses it for Vertex with mutual TLS."""

    @around(adapters.HTTPAdapter, "send")
    def send(original: Function, adapter: Any, request: Any, *args: Any, **options: Any) -> Any:
        if not (exchange := _exchange_for(request)):
            return original(adapter, request, *args, **options)

        def send(body: bytes | None) -> Any:
            changed = request.copy() if body else request
            if body:
                changed.prepare_body(body, None)
            return original(adapter, changed, *args, **options)

        response = _send(exchange, request.headers, send)
        if exchange.replied(response.status_code, response.headers.get):
            raw, stream = response.raw, response.raw.stream
            raw.stream = lambda *args, **how: exchange.tee(stream(*args, **how), exchange.feed)
            raw.close = _closing(exchange, raw.close)
            if exchange.reads_ahead:
                _ = response.content
        return response


def patch_botocore(sessions: ModuleType) -> None:
    """boto3's client. Its async forms send with aiohttp or httpx."""

    @around(sessions.URLLib3Session, "send")
    def send(original: Function, session: Any, request: Any) -> Any:
        if not (exchange := _exchange_for(request)):
            return original(session, request)
        sent = copy.copy(request)  # All but a stream of events is read at once.
        sent.stream_output = request.stream_output and not request.url.endswith("/invoke")
        response = _send(exchange, request.headers, lambda _: original(session, sent))
        is_reply = exchange.replied(response.status_code, response.headers.get)
        if is_reply and sent.stream_output:
            raw = response.raw
            pieces = exchange.tee(raw.stream(), exchange.feed)
            pieces = iter(list(pieces)) if exchange.reads_ahead else pieces
            raw.stream, raw.close = lambda: pieces, _closing(exchange, raw.close)
        elif not sent.stream_output:
            response.raw = io.BytesIO(response.content)
            exchange.feed(response.content)
            exchange.finish()
        return response


def patch_websockets(clients: ModuleType) -> None:
    """Each message waits its turn. A socket counts as one reply with no usage, in each scope."""

    def recognise(connection: Any) -> "tuple[Exchange, Supervision] | None":
        if not (_is_metering() and is_model_socket(path := address_of(connection.request.path))):
            return None
        from nbtasks.meter.exchange import Exchange

        scope = _scope_for(exchange := Exchange(None, path, {}))
        return (exchange, scope) if scope else None

    def count(connection: Any, exchange: "Exchange", scope: Supervision, turn: Turn) -> None:
        if getattr(connection, "_nbtasks_counted_in", None) == weakref.ref(scope):
            turn.release()
        else:
            connection._nbtasks_counted_in = weakref.ref(scope)
            exchange.begin(turn)
            exchange.close(is_whole=True)

    def send(original: Function, connection: Any, *args: Any, **options: Any) -> Any:
        if found := recognise(connection):
            exchange, scope = found
            turn = scope.admit(None, exchange.is_priced, exchange.tool_names)
            count(connection, exchange, scope, turn)
        return original(connection, *args, **options)

    async def send_async(original: Function, connection: Any, *args: Any, **options: Any) -> Any:
        if found := recognise(connection):
            exchange, scope = found
            turn = await scope.admit_async(None, exchange.is_priced, exchange.tool_names)
            count(connection, exchange, scope, turn)
        return await original(connection, *args, **options)

    is_async = "asyncio" in clients.__name__
    around(clients.ClientConnection, "send")(send_async if is_async else send)


def patch_lm15(transports: ModuleType) -> None:
    """DSPy's own client, which speaks HTTP over plain sockets."""

    def with_body(request: Any, body: bytes | None) -> Any:
        changed = copy.copy(request)
        changed.body = body or request.body
        return changed

    def watch(exchange: "Exchange", response: Any, tee: Function, close: str) -> Any:
        if exchange.replied(response.status, response.header):
            response._chunks = tee(response._chunks, exchange.feed)
            setattr(response, close, _closing(exchange, getattr(response, close)))
        return response

    @around(transports.StdlibTransport, "stream")
    def stream(original: Function, transport: Any, request: Any) -> Any:
        if not (exchange := _exchange_for(request)):
            return original(transport, request)
        response = _send(
            exchange, request.headers, lambda b: original(transport, with_body(request, b))
        )
        return watch(exchange, response, exchange.tee, "close")

    @around(transports.StdlibAsyncTransport, "_do_stream")
    async def stream_async(original: Function, transport: Any, request: Any) -> Any:
        if not (exchange := _exchange_for(request)):
            return await original(transport, request)
        response = await _send_async(
            exchange, request.headers, lambda b: original(transport, with_body(request, b))
        )
        return watch(exchange, response, exchange.tee_async, "aclose")


def _closing(exchange: "Exchange", close: Function) -> Function:
    def both(*args: Any) -> Any:
        exchange.close()
        return close(*args)

    return both
