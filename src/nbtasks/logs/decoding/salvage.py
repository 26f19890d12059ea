"""Find the whole JSON objects in text that is not one object on one line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from nbtasks.logs.decoding.values import scrubbed
from nbtasks.logs.rows import Problem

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


class Found(NamedTuple):
    line: int
    value: dict[str, Any]
    # After damage an object may be a piece of the broken record.
    is_suspect: bool


def objects(text: str, line: int) -> Iterator[Found | Problem]:
    """Each whole JSON object in the text, and for a stretch that holds none the reason.

    That covers arrays, pretty-printed objects, records glued together, and what follows a cut.
    """
    place, counted, budget, damaged = 0, 0, _ATTEMPT_BUDGET, False
    has_surrogates = _SURROGATE.search(text) is not None
    while (place := _skip_between(text, place)) < len(text):
        line += text.count("\n", counted, place)
        counted = place
        try:
            value, end = _LENIENT.raw_decode(text, place)
            if not isinstance(value, dict):
                raise ValueError
            value = scrubbed(value) if has_surrogates else value
        except RecursionError:
            yield too_deep(line)
            end = text.find("\n", place) % (len(text) + 1)
            budget -= end - place
        except ValueError as error:
            if not damaged:
                yield _problem(line, error, text, place)
                # The fields before a document's list of records say whose those are.
                if line == 1 and (header := _HEADER.match(text, place)):
                    yield Found(line, _LENIENT.decode(header[1][:-1] + "}"), is_suspect=True)
            damaged, budget = True, budget - getattr(error, "pos", 0)
            following = _OBJECT_START.search(text, place + 1)
            end = following.start() if following else len(text)
        else:
            yield Found(line, value, is_suspect=damaged)
        if budget < 0:
            yield Problem(line, "The text from here on is too damaged to search for records.")
            return
        place = end


def too_deep(line: int) -> Problem:
    return Problem(line, "The JSON is nested too deeply.", "over_limit")


def _skip_between(text: str, place: int) -> int:
    found = _BETWEEN.match(text, place)
    return found.end() if found else place


def _problem(line: int, error: ValueError, text: str, place: int) -> Problem:
    if text[place] != "{" or not isinstance(error, json.JSONDecodeError):
        return Problem(line, "This is not a JSON object.")
    if _OPEN_STRING.match(text, error.pos) or not text[error.pos : error.pos + 8].strip():
        reason = "The record is cut short, perhaps by an unfinished write."
        return Problem(line, reason, "cut_short")
    return Problem(line, f"The JSON is broken: {error.msg.removesuffix(' at')}.")
