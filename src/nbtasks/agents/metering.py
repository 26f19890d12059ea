"""What an agent itself reports: the usage of a reply, and its tool calls."""

import json
import os
import time
from collections.abc import Mapping
from typing import Any

from nbtasks.board.scope import WorkPlace
from nbtasks.board.store.usage import Totals
from nbtasks.core.secrets import excerpt
from nbtasks.core.text import one_line
from nbtasks.meter.scope import Tokens, recording

LONGEST_TEXT = 20_000
_LONGEST_ACTIVITY = 200


def price(model: str | None, tokens: Tokens) -> float | None:
    from nbtasks.meter.prices import reply_cost

    return reply_cost(model, **tokens._asdict(), time=time.time()) if model else None


def as_json(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Each argument as JSON data, or else as its repr."""

    def plain(value: object) -> Any:
        try:
            return json.loads(json.dumps(value, default=repr, allow_nan=False))
        except (TypeError, ValueError, RecursionError):
            return repr(value)

    return {name: plain(value) for name, value in arguments.items()}


def call_text(tool: str, arguments: Mapping[str, Any]) -> str:
    """`lookup(ticker="ACME")`, from arguments that are JSON data."""
    pairs = (f"{name}={json.dumps(arguments[name], ensure_ascii=False)}" for name in arguments)
    return f"{tool}({', '.join(pairs)})"


class OpenCall:
    """A tool call, counted and logged where it began."""

    def __init__(self, place: WorkPlace, tool: str, arguments: Mapping[str, Any]) -> None:
        self._place, self._id = place, f"{place.log.session_id}-{os.urandom(6).hex()}"
        self._keeps_text = recording() != "usage"
        arguments = arguments if self._keeps_text else {}
        place.log.write("call", id=self._id, tool=tool, input=arguments)
        activity = one_line(
            excerpt(call_text(tool, arguments), 2 * _LONGEST_ACTIVITY), _LONGEST_ACTIVITY
        )
        place.add(Totals(n_tool_calls=1, activity=activity))

    def end(self, outcome: str, output: object) -> None:
        text = excerpt(str(output), LONGEST_TEXT) if self._keeps_text else None
        self._place.log.write("result", id=self._id, outcome=outcome, output=text)
        self._place.add(Totals(n_tool_errors=int(outcome != "ok"), activity=""))
