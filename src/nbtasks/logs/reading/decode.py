"""Decode one file: split it into records, recover from damage, and give each to its format."""

import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import IO, Any, NamedTuple

import msgspec

from nbtasks.core.errors import InvalidInput
from nbtasks.core.tool_values import Fields
from nbtasks.logs import limits
from nbtasks.logs.decoding import opening
from nbtasks.logs.decoding.format import BinaryFormat, JsonFormat, Match, Text
from nbtasks.logs.decoding.recorder import Recorder
from nbtasks.logs.decoding.values import record_in, scrubbed
from nbtasks.logs.formats import all_formats
from nbtasks.logs.rows import Decoded, Position, Problem, pack

# Arrays of records, and arrays of those, are opened. Deeper ones are read as values.
_BETWEEN = re.compile(r"(?:[\s,\]\x00\x1a\x1e\ufeff]++|\[(?!\[\[))*+")
_OBJECT_START = re.compile(r'\{\s*"')
_OPEN_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+\\?\Z', re.S)
_STRING = r'"[^"\\\n]*+"'
_HEADER = re.compile(rf"(\{{(?:[ \t\r\n]*+{_STRING}: ?{_STRING},)++)\s*+{_STRING}:\s*+\[")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Each failed attempt costs up to the length of the text, so they share a budget of characters.
_ATTEMPT_BUDGET = 1 << 30
_LENIENT = json.JSONDecoder(strict=False)
_LIST_KEYS = ("events", "records", "messages", "items", "data")
_NOT_A_LOG = Problem(
    None, "This is not an agent log: no record in it is of a known format.", "not_a_log"
)
_TOO_DAMAGED = "The rest of the file was skipped, as so much of it is damaged."
_BLANK = b" \t\r\n\0"
_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
_HEAD_BYTES, _TAIL_BYTES = 4096, 1024


class Salvaged(NamedTuple):
    line: int
    value: dict[str, Any]
    # After damage an object may be a piece of the broken record.
    is_suspect: bool


def salvage_objects(text: str, line: int) -> Iterator[Salvaged | Problem]:
    """Each whole JSON object in the text, and for a stretch that holds none the reason.

    That covers arrays, pretty-printed objects, records glued together, and what follows a cut.
    """
    place, counted, budget, damaged = 0, 0, _ATTEMPT_BUDGET, False
    has_surrogates = _SURROGATE.search(text) is not None
    while (gap := _BETWEEN.match(text, place)) and (place := gap.end()) < len(text):
        line += text.count("\n", counted, place)
        counted = place
        try:
            value, end = _LENIENT.raw_decode(text, place)
            if not isinstance(value, dict):
                raise ValueError
            value = scrubbed(value) if has_surrogates else value
        except RecursionError:
            yield _too_deep(line)
            end = text.find("\n", place) % (len(text) + 1)
            budget -= end - place
        except ValueError as error:
            if not damaged:
                yield _problem(line, error, text, place)
                # The fields before a document's list of records say whose those are.
                if line == 1 and (header := _HEADER.match(text, place)):
                    yield Salvaged(line, _LENIENT.decode(header[1][:-1] + "}"), is_suspect=True)
            damaged, budget = True, budget - getattr(error, "pos", 0)
            following = _OBJECT_START.search(text, place + 1)
            end = following.start() if following else len(text)
        else:
            yield Salvaged(line, value, is_suspect=damaged)
        if budget < 0:
            yield Problem(line, "The text from here on is too damaged to search for records.")
            return
        place = end


def _too_deep(line: int) -> Problem:
    return Problem(line, "The JSON is nested too deeply.", "over_limit")


def _problem(line: int, error: ValueError, text: str, place: int) -> Problem:
    if text[place] != "{" or not isinstance(error, json.JSONDecodeError):
        return Problem(line, "This is not a JSON object.")
    if _OPEN_STRING.match(text, error.pos) or not text[error.pos : error.pos + 8].strip():
        reason = "The record is cut short, perhaps by an unfinished write."
        return Problem(line, reason, "cut_short")
    return Problem(line, f"The JSON is broken: {error.msg.removesuffix(' at')}.")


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


def _is_whole_record(value: Fields) -> bool:
    """Whether an object found after damage is a record, and not a piece of the broken one."""
    key_sets = (keys for format in _json_formats().values() for keys in format.record_keys)
    return any(all(key in value for key in keys) for keys in key_sets)


@cache
def _json_formats() -> dict[str, type[JsonFormat[Any]]]:
    return {format.name: format for format in all_formats() if issubclass(format, JsonFormat)}


def decode_file(path: str, earlier: Decoded | None = None) -> Decoded:
    """The rows of a file. Given what it held `earlier`, only the bytes added since are read."""
    decoder = _Decoder(path)
    try:
        with opening.from_path(path) as file:
            if earlier and earlier.position and has_only_grown(file, earlier.position):
                decoder.resume(earlier, earlier.position)
                file.seek(earlier.position.offset)
                decoder.read(opening.blocks(file))
                return decoder.finish(file)
            file.seek(0)
            head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]
            for format in binary_formats():
                if format.recognise(path, head):
                    return format.decode(path)
            if not opening.is_named_like_a_log(path) and not opening.may_hold_json(head):
                return Recorder(path).finish([_NOT_A_LOG], is_log=False)
            text = opening.as_utf8(file, decoder.failures)
            if text is not file and text.peek().startswith(opening.SQLITE_MAGIC):
                raise OSError("it is a compressed database. Decompress it first")
            decoder.read(opening.blocks(text))
            return decoder.finish(file if text is file else None)
    except OSError as error:
        decoder.failures.append(f"The file cannot be read: {error.strerror or error}.")
        return decoder.finish()


def decode_open_file(name: str, file: IO[Any]) -> Decoded:
    decoder = _Decoder(name)
    with opening.from_open_file(file, decoder.failures) as stream:
        decoder.read(opening.blocks(opening.as_utf8(stream, decoder.failures)))
    return decoder.finish()


def decode_events(events: Iterable[Any]) -> Decoded:
    decoder = _Decoder("<events>")
    decoder.read([_as_line(event)] for event in events)
    return decoder.finish()


@cache
def binary_formats() -> list[type[BinaryFormat]]:
    return [format for format in all_formats() if issubclass(format, BinaryFormat)]


def _as_line(event: Any) -> bytes:
    """An event that a program holds, as JSON. Dataclasses and datetimes are understood."""
    if isinstance(event, str | bytes):
        line = event.encode("utf-8", "backslashreplace") if isinstance(event, str) else event
        return line.replace(b"\n", b" ") + b"\n"
    try:
        try:
            return msgspec.json.encode(event, enc_hook=_plain) + b"\n"
        except (UnicodeError, TypeError):
            return json.dumps(event, default=_plain, skipkeys=True).encode() + b"\n"
    except (RecursionError, ValueError):
        return b"null\n"


def _plain(value: Any) -> Any:
    if hasattr(value, "keys"):
        return dict(value)
    if hasattr(value, "item"):  # A NumPy number.
        return value.item()
    return vars(value) if hasattr(value, "__dataclass_fields__") else str(value)


def _tail_checksum(file: io.BufferedReader, offset: int) -> int:
    start = max(0, offset - _TAIL_BYTES)
    file.seek(start)
    return zlib.crc32(file.read1(offset - start))


def has_only_grown(file: io.BufferedReader, position: Position) -> bool:
    return _tail_checksum(file, position.offset) == position.tail


class _GivenUp(Exception):
    pass


class _Decoder:
    def __init__(self, path: str) -> None:
        self.failures: list[str] = []
        self._recorder = Recorder(path)
        self._formats: dict[str, JsonFormat[Any]] = {}
        self._format: JsonFormat[Any] | None = None  # That of the latest record.
        self._problems: list[Problem] = []
        self._n_unlisted = 0
        self._is_log = self._has_given_up = False
        self._line = 0
        self._last = b"\n"
        # Lines that are not records by themselves, and the number of the first.
        self._unparsed = bytearray()
        self._unparsed_from = 0

    def resume(self, earlier: Decoded, position: Position) -> None:
        recorder = self._recorder
        recorder.clock, recorder.session = position.clock, position.session
        recorder.offsets = [position.offset]
        for part, state in zip(earlier.parts(), position.states, strict=True):
            self._select(part.format).resume(part, state)
        self._problems = [p for p in earlier.problems if p.line and p.line <= position.line]
        self._line, self._is_log = position.line, True

    def read(self, found: Iterable[list[bytes] | None]) -> None:
        try:
            for block in found:
                if block is None:
                    self._salvage_unparsed()
                    self._line += 1
                    self._report(_too_long(self._line, "line"))
                else:
                    self._read_lines(block)
        except (_GivenUp, MemoryError) as error:
            self._unparsed.clear()
            self._has_given_up = True
            if isinstance(error, MemoryError):
                self._problems.append(_too_large(self._line + 1, "rest of the file"))

    def _read_lines(self, lines: list[bytes]) -> None:
        recorder = self._recorder
        recorder.first_line = self._line + 1
        recorder.offsets = list(accumulate(map(len, lines), initial=recorder.offsets[-1]))
        if self._unparsed and b"\n{" not in (text := b"".join(lines)) and text[:1] != b"{":
            self._add_unparsed(text)  # The inside of a document, in which no line is a record.
        elif not all(map(bytes.isspace, lines)):
            self._read_records(lines)
        self._line += len(lines)
        self._last = lines[-1][-1:] if lines else self._last

    def _read_records(self, lines: list[bytes]) -> None:
        place = 0
        while place < len(lines):
            if self._format is not None and not self._unparsed:
                place = self._format.read_lines(lines, place)
            if place < len(lines):
                try:
                    self._read_line(lines[place], self._line + place + 1)
                except MemoryError:
                    self._unparsed.clear()
                    self._report(_too_large(self._line + place + 1, "record"))
                place += 1

    def finish(self, file: io.BufferedReader | None = None) -> Decoded:
        position = self._settle(file)
        problems = self._listed_problems()
        problems += [Problem(None, failure, "unreadable") for failure in self.failures]
        return self._recorder.finish(problems, is_log=self._is_log, position=position)

    def _listed_problems(self) -> list[Problem]:
        problems = self._problems
        if self._is_log:
            # Logs gain record types all the time, so those count only against other files.
            problems = [problem for problem in problems if problem.kind != "unknown_type"]
            if self._n_unlisted:
                problems.append(Problem(None, f"{self._n_unlisted} more lines were not used."))
            if self._n_unlisted > limits.PROBLEMS_BEFORE_GIVING_UP:
                problems.append(Problem(None, _TOO_DAMAGED))
            return problems
        over_limit = [problem for problem in problems if problem.kind == "over_limit"]
        if self.failures or not problems:
            return over_limit
        is_first_write = len(problems) == 1 and problems[0].kind == "cut_short"
        return over_limit[:1] or (problems if is_first_write else [_NOT_A_LOG])

    def _settle(self, file: io.BufferedReader | None) -> Position | None:
        """Read what is still unparsed, and say where more bytes could carry on from."""
        recorder, offset, line = self._recorder, file.tell() if file else 0, self._line
        is_whole = not self._unparsed or (
            self._unparsed_from == line and not self._unparsed.count(b"\n")
        )
        if self._unparsed and is_whole:  # A half-written last line is read again next time.
            offset, line = offset - len(self._unparsed), line - 1
        clock = recorder.clock
        try:
            self._salvage_unparsed()
        except _GivenUp:
            return None
        if line == self._line and not self._last.endswith(b"\n"):
            line -= 1  # The newline that is still to come ends this line.
        is_resumable = is_whole and clock == recorder.clock and not self._n_unlisted
        is_resumable &= self._is_log and not self._has_given_up
        is_named = all(session for _, session in recorder.drafts)
        if not (file and is_resumable and is_named):
            return None
        tail = _tail_checksum(file, offset)
        states = [pack(draft.state) for draft in recorder.drafts.values()]
        return Position(offset, line, clock, recorder.session, tail, states)

    def _read_line(self, line: bytes, number: int) -> None:
        if not self._unparsed and line[:1] != b"{" and not line.strip(_BLANK):
            return
        ends_object = self._unparsed.endswith((b"\n}\n", b"\n}\r\n"))
        if line.startswith(b"{" if ends_object else b'{"'):
            self._salvage_unparsed()
        if not self._unparsed:
            if (value := record_in(line)) is not None:
                self._read_value(value, number)
                return
            self._unparsed_from = number
        self._add_unparsed(line)

    def _add_unparsed(self, text: bytes) -> None:
        self._unparsed += text
        if len(self._unparsed) > limits.RECORD_BYTES:
            self._report(_too_long(self._unparsed_from, "JSON document"))
            raise _GivenUp
        if not (self._is_log or len(self._unparsed) <= limits.MIB or _JSON.match(self._unparsed)):
            self._report(_NOT_A_LOG)
            raise _GivenUp

    def _salvage_unparsed(self) -> None:
        if not self._unparsed:
            return
        try:
            text = self._unparsed.decode("utf-8", "replace")
            self._unparsed.clear()
            for found in salvage_objects(text, self._unparsed_from):
                if isinstance(found, Problem):
                    self._report(found)
                elif not found.is_suspect or _is_whole_record(found.value):
                    self._read_value(found.value, found.line, quietly=found.is_suspect)
        except MemoryError:
            self._unparsed.clear()
            self._report(_too_large(self._unparsed_from, "record"))

    def _read_value(self, value: dict[str, Any], line: int, *, quietly: bool = False) -> None:
        self._recorder.line = line
        try:
            if self._dispatch(value):
                self._is_log = True
            elif not quietly and not isinstance(value.get("type"), str):
                self._report(Problem(line, "The record is of no known format."))
            elif not quietly and not self._is_log:
                self._report(Problem(line, "The record is of no known type.", "unknown_type"))
        except InvalidInput as error:
            self._is_log = True
            self._report(Problem(line, str(error)))
        except RecursionError:
            self._report(_too_deep(line))

    def _dispatch(self, record: Fields) -> bool:
        """Give a record to its format, trying the latest first. False if it is of none."""
        if self._format is not None and self._format.recognise(record) is Match.SURE:
            self._format.read(record)
        elif name := identify(record):
            self._select(name).read(record)
        else:
            return any([*map(self._dispatch, _inner_records(record))])
        return True

    def _select(self, name: str) -> JsonFormat[Any]:
        if name not in self._formats:
            self._formats[name] = _json_formats()[name](self._recorder)
        self._format = self._formats[name]
        return self._format

    def _report(self, problem: Problem) -> None:
        if len(self._problems) < limits.PROBLEMS_PER_FILE:
            self._problems.append(problem)
            return
        self._n_unlisted += 1
        if not self._is_log or self._n_unlisted > limits.PROBLEMS_BEFORE_GIVING_UP:
            raise _GivenUp


def _too_large(line: int, what: str) -> Problem:
    return Problem(line, f"The {what} was skipped, as it does not fit in memory.", "over_limit")


def _too_long(line: int, what: str) -> Problem:
    reason = f"The {what} is over the limit of {limits.RECORD_BYTES // limits.MIB} MiB."
    return Problem(line, reason, "over_limit")
