"""Give each JSON record of a file to the format that it belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

from nbtasks.core.tool_values import Fields
from nbtasks.logs.decoding.format import JsonFormat, Match
from nbtasks.logs.decoding.recorder import Recorder
from nbtasks.logs.decoding.text import Text
from nbtasks.logs.formats import all_formats

_LIST_KEYS = ("events", "records", "messages", "items", "data")


class Dispatcher:
    """Records go to the format of the one before. Others are asked only when it is not sure."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._decoders: dict[str, JsonFormat[Any]] = {}
        self.current: JsonFormat[Any] | None = None

    def select(self, name: str) -> JsonFormat[Any]:
        if name not in self._decoders:
            self._decoders[name] = _json_formats()[name](self._recorder)
        self.current = self._decoders[name]
        return self.current

    def read(self, record: Fields) -> bool:
        """False if the record is of no known format."""
        if self.current is not None and self.current.recognise(record) is Match.SURE:
            self.current.read(record)
            return True
        if name := identify(record):
            self.select(name).read(record)
            return True
        found = [self.read(item) for item in _inner_records(record)]
        return any(found)


def texts_in(record: Fields, likely: str) -> Iterator[Text]:
    """The text of a record, which is most likely of the format with this name."""
    format = _json_formats().get(likely)
    if format is None or format.recognise(record) is not Match.SURE:
        format = _json_formats().get(identify(record) or "")
    if format is not None:
        yield from format.texts(record)
    else:
        for item in _inner_records(record):
            yield from texts_in(item, likely)


def _inner_records(record: Fields) -> list[Fields]:
    """A whole log can be saved under one key, as in `{"events": [...]}`."""
    lists = [items for key in _LIST_KEYS if isinstance(items := record.get(key), list)]
    return [item for items in lists for item in items if type(item) is dict]


def identify(record: Fields) -> str | None:
    """The name of the format that fits best. In a tie, the more complete kind of log wins."""
    best, found = Match.NO, None
    for name, format in _json_formats().items():
        if (match := format.recognise(record)) is Match.SURE:
            return name
        if match > best:
            best, found = match, name
    return found


def is_whole_record(value: Fields) -> bool:
    """Whether an object found after damage is a record, and not a piece of the broken one."""
    key_sets = (keys for format in _json_formats().values() for keys in format.record_keys)
    return any(all(key in value for key in keys) for keys in key_sets)


@cache
def _json_formats() -> dict[str, type[JsonFormat[Any]]]:
    return {format.name: format for format in all_formats() if issubclass(format, JsonFormat)}
