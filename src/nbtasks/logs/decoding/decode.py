"""Decode one file: split it into records, and hand each to the format that it belongs to."""

from __future__ import annotations

import io
import re
import zlib
from collections.abc import Iterable
from typing import IO, Any

import msgspec

from nbtasks.core.errors import InvalidInput
from nbtasks.core.text import storable
from nbtasks.logs import limits
from nbtasks.logs.collector import collector_paused
from nbtasks.logs.decoding import opening, salvage
from nbtasks.logs.decoding.blocks import BLANK, SKIPPED, blocks, records_of
from nbtasks.logs.decoding.recorder import Draft, Recorder
from nbtasks.logs.decoding.shapes import FAST_PATH_ERRORS, to_record
from nbtasks.logs.formats import abbado, codex, hooks, stream, task_files
from nbtasks.logs.formats.transcript import COMMON_TYPES, SESSIONLESS_TYPES, TranscriptDecoder
from nbtasks.logs.rows import TASK_FILES, Decoded, Position, Problem, pack

NOT_A_LOG = "This is not an agent log: no record in it is of a known format."

# Logs gain record types all the time, so this counts only against a file with no known record.
_UNKNOWN_TYPE = "The record is of no known type."
_FORMATS = (abbado.read, codex.read, hooks.read, stream.read, task_files.read)
# What shows that an object found after damage is a whole record, and not a piece of one.
_IDENTITY = ("parentUuid", "session_id", "run_id", "payload", "hook_event_name", "call_id")
_LIST_KEYS = ("events", "records", "messages", "items", "data")
_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
_TAIL_BYTES = 1024


@collector_paused()
def decode_file(path: str, earlier: Decoded | None = None) -> Decoded:
    """The rows of a file. Given what it held `earlier`, only the bytes added since are read."""
    decoder = _Decoder(storable(path))
    try:
        with opening.from_path(path) as file:
            if earlier and earlier.position and _has_only_grown(file, earlier.position):
                decoder.resume(earlier, earlier.position)
                file.seek(earlier.position.offset)
                decoder.read(file)
            else:
                file.seek(0)
                if (text := opening.as_utf8(file, decoder.failures)) is not file:
                    decoder.read(text)
                    return decoder.finish()
                decoder.read(file)
            return decoder.finish(file)
    except OSError as error:
        decoder.failures.append(f"The file cannot be read: {error.strerror or error}.")
        return decoder.finish()


def decode_open_file(name: str, file: IO[Any]) -> Decoded:
    decoder = _Decoder(storable(name))
    decoder.read(opening.as_utf8(opening.from_open_file(file, decoder.failures), decoder.failures))
    return decoder.finish()


def decode_events(events: Iterable[Any]) -> Decoded:
    decoder = _Decoder("<events>")
    decoder.read_blocks([_as_line(event)] for event in events)
    return decoder.finish()


def _as_line(event: Any) -> bytes:
    try:
        return stream.as_line(event)
    except (RecursionError, ValueError):
        return b"null\n"


def _tail_checksum(file: io.BufferedReader, offset: int) -> int:
    start = max(0, offset - _TAIL_BYTES)
    file.seek(start)
    return zlib.crc32(file.read1(offset - start))


def _has_only_grown(file: io.BufferedReader, position: Position) -> bool:
    return _tail_checksum(file, position.offset) == position.tail


class _GivenUp(Exception):
    pass


class _Decoder:
    def __init__(self, path: str) -> None:
        self.failures: list[str] = []
        self._recorder = Recorder(path)
        self._transcript = TranscriptDecoder(self._recorder)
        self._problems: list[Problem] = []
        self._unlisted_problems = 0
        self._is_log = self._has_given_up = False
        self._line = 0
        self._last = b"\n"
        # Lines that are not records by themselves, and the number of the first.
        self._loose = bytearray()
        self._loose_from = 0

    def resume(self, earlier: Decoded, position: Position) -> None:
        recorder = self._recorder
        recorder.clock, recorder.session = position.clock, position.session
        recorder.drafts = {(part.source, part.session): Draft(part) for part in earlier.parts()}
        self._problems = [p for p in earlier.problems if p.line and p.line <= position.line]
        self._line, self._is_log = position.line, True

    def read(self, text: io.BufferedReader) -> None:
        self.read_blocks(blocks(text))

    def read_blocks(self, found: Iterable[list[bytes] | None]) -> None:
        try:
            for block in found:
                if block is None:
                    self._search_loose()
                    self._line += 1
                    self._report(self._line, _too_long("line"))
                else:
                    self._read_lines(block)
        except _GivenUp:
            self._loose.clear()
            self._has_given_up = True

    def _read_lines(self, lines: list[bytes]) -> None:
        if self._loose and b"\n{" not in (text := b"".join(lines)) and text[:1] != b"{":
            self._add_loose(text)  # The inside of a document, in which no line is a record.
        elif not all(map(bytes.isspace, lines)):
            self._read_records(lines)
        self._line += len(lines)
        self._last = lines[-1][-1:] if lines else self._last

    def _read_records(self, lines: list[bytes]) -> None:
        records, place = records_of(lines), 0
        while place < len(lines):
            record = records[place]
            if record is SKIPPED or (record.session_id and record.type in COMMON_TYPES):
                self._search_loose()
                self._is_log = True
                place = self._transcript.read_run(records, lines, place)
            else:
                self._read_slowly(lines[place], self._line + place + 1)
                place += 1

    def finish(self, file: io.BufferedReader | None = None) -> Decoded:
        position = self._settle(file)
        problems = [p for p in self._problems if not self._is_log or p.reason != _UNKNOWN_TYPE]
        if self.failures and not self._is_log:
            problems = [problem for problem in problems if "limit" in problem.reason]
        elif problems and not self._is_log:
            limit = next((p for p in problems if "limit" in p.reason or "deep" in p.reason), None)
            is_first_write = len(problems) == 1 and "cut short" in problems[0].reason
            problems = [limit or (problems[0] if is_first_write else Problem(None, NOT_A_LOG))]
        elif self._unlisted_problems:
            problems.append(Problem(None, f"{self._unlisted_problems} more lines were not used."))
        problems += [Problem(None, failure) for failure in self.failures]
        parts = self._recorder.parts()
        sessions = [part.session for part in parts if part.source != TASK_FILES]
        path = self._recorder.path
        decoded = Decoded(path, pack(parts), sessions, problems, self._is_log, position)
        decoded.has_work = any(p.calls or p.replies or p.prompts or p.marks or p.cwd for p in parts)
        return decoded.with_spare(parts)

    def _settle(self, file: io.BufferedReader | None) -> Position | None:
        """Read what is still loose, and say where more bytes could carry on from."""
        recorder, offset, line = self._recorder, file.tell() if file else 0, self._line
        is_whole = not self._loose or (self._loose_from == line and not self._loose.count(b"\n"))
        if self._loose and is_whole:  # A half-written last line is read again next time.
            offset, line = offset - len(self._loose), line - 1
        clock = recorder.clock
        try:
            self._search_loose()
        except _GivenUp:
            return None
        if line == self._line and not self._last.endswith(b"\n"):
            line -= 1  # The newline that is still to come ends this line.
        is_resumable = is_whole and clock == recorder.clock and not self._unlisted_problems
        if (
            not (file and is_resumable and self._is_log)
            or self._has_given_up
            or recorder.has_unnamed_session()
        ):
            return None
        return Position(offset, line, clock, recorder.session, _tail_checksum(file, offset))

    def _read_slowly(self, line: bytes, number: int) -> None:
        """A line that is no sound transcript record."""
        if not self._loose and not line.strip(BLANK):
            return
        ends_object = self._loose.endswith((b"\n}\n", b"\n}\r\n"))
        if line.startswith(b"{" if ends_object else b'{"'):
            self._search_loose()
        if not self._loose:
            try:
                value = msgspec.json.decode(line)
            except (*FAST_PATH_ERRORS, ValueError):
                value = None
            if isinstance(value, dict):
                self._read_value(value, number)
                return
            self._loose_from = number
        self._add_loose(line)

    def _add_loose(self, text: bytes) -> None:
        self._loose += text
        if len(self._loose) > limits.RECORD_BYTES:
            self._report(self._loose_from, _too_long("JSON document"))
            raise _GivenUp
        if not self._is_log and len(self._loose) > limits.MIB and not _JSON.match(self._loose):
            self._report(self._loose_from, NOT_A_LOG)
            raise _GivenUp

    def _search_loose(self) -> None:
        if not self._loose:
            return
        text = self._loose.decode("utf-8", "replace")
        self._loose.clear()
        for line, value, reason, is_suspect in salvage.objects(text, self._loose_from):
            if value is None:
                self._report(line, reason)
            elif not is_suspect or ("sessionId" in value and "uuid" in value):
                self._read_value(value, line)
            elif any(key in value for key in _IDENTITY):
                self._read_value(value, line, quietly=True)

    def _read_value(self, value: dict[str, Any], line: int, *, quietly: bool = False) -> None:
        try:
            if self._dispatch(value):
                self._is_log = True
            elif not quietly and not isinstance(value.get("type"), str):
                self._report(line, "The record is of no known format.")
            elif not quietly and not self._is_log:
                self._report(line, _UNKNOWN_TYPE)
        except InvalidInput as error:
            self._is_log = True
            self._report(line, str(error))
        except RecursionError:
            self._report(line, "The JSON is nested too deeply.")

    def _dispatch(self, value: dict[str, Any]) -> bool:
        kind = value.get("type")
        if isinstance(kind, str) and ("sessionId" in value or "parentUuid" in value):
            is_envelope = kind not in COMMON_TYPES and (
                abbado.read(self._recorder, value) or hooks.read(self._recorder, value)
            )
            if not is_envelope:
                self._transcript.read(to_record(value), value)
            return True
        if isinstance(kind, str) and kind in SESSIONLESS_TYPES:
            return True
        if any(read(self._recorder, value) for read in _FORMATS):
            return True
        # A whole log saved under one key, as in `{"events": [...]}`.
        lists = [items for key in _LIST_KEYS if isinstance(items := value.get(key), list)]
        found = [self._dispatch(item) for items in lists for item in items if type(item) is dict]
        return any(found)

    def _report(self, line: int, reason: str) -> None:
        if len(self._problems) < limits.PROBLEMS_PER_FILE:
            self._problems.append(Problem(line, reason))
        elif not self._is_log:
            raise _GivenUp
        elif self._unlisted_problems < limits.PROBLEMS_BEFORE_GIVING_UP:
            self._unlisted_problems += 1
        else:
            self.failures.append("The rest of the file was skipped, as so much of it is damaged.")
            raise _GivenUp


def _too_long(what: str) -> str:
    return f"The {what} is over the limit of {limits.RECORD_BYTES // limits.MIB} MiB."
