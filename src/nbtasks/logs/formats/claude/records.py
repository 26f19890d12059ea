"""The fields that we use of Claude Code's transcripts and streams. Decoding skips the rest."""

from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, inspect

from nbtasks.logs import limits
from nbtasks.logs.decoding.values import count, seconds

Count = Annotated[int, Meta(ge=0, le=limits.TOKENS_PER_REPLY)]
NOTHING = Raw()


class CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: Count | None = 0


class ServerTools(Struct, gc=False):
    web_search_requests: Count | None = 0


class ClaudeTokens(Struct, gc=False):
    input_tokens: Count | None = 0
    cache_creation_input_tokens: Count | None = 0
    cache_read_input_tokens: Count | None = 0
    output_tokens: Count | None = 0
    cache_creation: CacheWrites | None = None


class Iteration(ClaudeTokens, gc=False):
    """One of the runs of a model that a single request can take."""

    type: str | None = None
    model: str | None = None


class ClaudeUsage(ClaudeTokens, gc=False):
    server_tool_use: ServerTools | None = None
    inference_geo: str | None = None
    iterations: list[Iteration] | None = None
    speed: str | None = None


class ContentBlock(Struct, gc=False):
    type: str = ""
    id: str = ""
    name: str = ""
    input: Raw = NOTHING
    tool_use_id: str = ""
    content: Raw = NOTHING
    is_error: bool | None = None
    text: Raw = NOTHING
    thinking: Raw = NOTHING


class ClaudeMessage(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: list[ContentBlock] | str | None = None
    stop_reason: str | None = None
    usage: ClaudeUsage | None = None


class Attachment(Struct, gc=False):
    type: str = ""
    content: Raw = NOTHING
    prompt: Raw = NOTHING


class Nested(Struct, gc=False):
    type: str = ""
    message: ClaudeMessage | None = None
    uuid: str | None = None
    tool_use_result: Raw = msgspec.field(default=NOTHING, name="toolUseResult")


class Progress(Struct, gc=False, rename="camel"):
    message: Nested | str | None = None
    agent_id: str | None = None


class ClaudeRecord(Struct, gc=False, rename="camel"):
    is_sidechain: bool | None = False
    cwd: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    type: str = ""
    message: ClaudeMessage | None = None
    data: Progress | None = None
    attachment: Attachment | None = None
    launch_id: str | None = msgspec.field(default=None, name="parentToolUseID")
    uuid: str | None = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    tool_use_result: Raw = NOTHING
    request_session_id: str | None = None
    forked_from: Raw = NOTHING
    version: str | None = None
    git_branch: str | None = None
    subtype: str | None = None


decode_record = msgspec.json.Decoder(ClaudeRecord).decode


def to_record(value: dict[str, Any]) -> ClaudeRecord:
    """The record with each wrongly typed field repaired or left out."""
    try:
        return decode_record(msgspec.json.encode(value))
    except msgspec.ValidationError:
        return decode_record(msgspec.json.encode(_fit(value, _record_type())))


_MISFIT = object()


@cache
def _record_type() -> inspect.Type:
    return inspect.type_info(ClaudeRecord)


def _fit(value: Any, wanted: inspect.Type) -> Any:
    if isinstance(wanted, inspect.UnionType):
        fits = (_fit(value, member) for member in wanted.types)
        return next((fit for fit in fits if fit is not _MISFIT), _MISFIT)
    if isinstance(wanted, inspect.StructType) and isinstance(value, dict):
        types = {field.encode_name: field.type for field in wanted.fields}
        fields = {name: _fit(value[name], types[name]) for name in types if name in value}
        return {name: fit for name, fit in fields.items() if fit is not _MISFIT}
    if isinstance(wanted, inspect.ListType) and isinstance(value, list | dict):
        items = (_fit(item, wanted.item_type) for item in _listed(value))
        return [item for item in items if item is not _MISFIT]
    if isinstance(wanted, inspect.DateTimeType) and (time := seconds(value)):
        return datetime.fromtimestamp(time, UTC)
    if isinstance(wanted, inspect.IntType):
        return count(value)
    if isinstance(wanted, inspect.StrType) and type(value) in (str, int):
        return str(value)
    if isinstance(wanted, inspect.BoolType):
        return value in (True, "true")
    return value if isinstance(wanted, inspect.AnyType | inspect.RawType) else _MISFIT


def _listed(value: Any) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    return [{"type": "text", "text": item} if isinstance(item, str) else item for item in items]
