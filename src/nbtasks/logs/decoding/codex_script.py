"""Find the tool calls in the JavaScript of a Codex `exec` call. It is read, never run."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from nbtasks.logs.decoding.values import scrubbed

# An unclosed string or comment takes the rest, so that no text is scanned twice.
_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
    r"|`(?:[^`\\]++|\\.)*+`?|(?<=[(,=:])/(?:[^/\\\n]++|\\.)++/?|[\w$]+|=>|&&|\|\||\?[?.]|\S",
    re.S,
)
_ESCAPE = re.compile(r"\\(?:u\{(10\w{4}|\w{1,5})\}|u(\w{4})|x(\w\w)|(.))", re.S)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
_OPENERS, _CLOSERS = frozenset("([{"), frozenset(")]}")
_BRANCHES = frozenset(("if", "else", "for", "while", "switch", "catch", "function", "=>", "?"))
_BRANCHES |= {"&&", "||", "??"}
_STATEMENTS = frozenset(("const", "let", "var"))
_ENDS = _CLOSERS | _STATEMENTS | {",", ";", "", "await", "text", "tools"}
_DEEPEST, _LONGEST_TEXT = 8, 1_000_000


class ScriptCall(NamedTuple):
    tool: str
    argument: Any  # None stands for each piece that only running the script would give.
    is_certain: bool  # It is in no branch, loop or function.


def calls_in(script: str) -> list[ScriptCall]:
    """The tool calls in a script. It is read, never run."""
    tokens = [token for token in _TOKEN.findall(script) if not token.startswith(("//", "/*"))]
    literals, found = _Literals(tokens), []
    branched = [False]  # For each open bracket: whether what comes now may be skipped.
    for place, token in enumerate(tokens):
        if token in _OPENERS:
            branched.append(branched[-1])
        elif token in _CLOSERS and len(branched) > 1:
            branched.pop()
        if token in _BRANCHES:
            branched[-1] = True
        elif (
            token == ";" or token in _STATEMENTS or (token == "}" and _is_block_end(tokens, place))
        ):
            branched[-1] = len(branched) > 1 and branched[-2]
        elif token == "=" and place and tokens[place - 1].isidentifier():
            literals.assign(place)
        elif token == "tools" and (named := _called_tool(literals, place)):
            found.append(ScriptCall(named[0], literals.value(named[1])[0], not branched[-1]))
    return found


def _is_block_end(tokens: list[str], place: int) -> bool:
    return tokens[place + 1 : place + 2] in (["await"], ["text"], ["tools"])


def _called_tool(literals: _Literals, place: int) -> tuple[str, int] | None:
    """The name in `tools.name(` or `tools["name"](`, and where its argument begins."""
    first, name, third, fourth = (literals.token(place + ahead) for ahead in range(1, 5))
    if (first, third) == (".", "("):
        return name, place + 4
    if (first, third, fourth) == ("[", "]", "(") and name[0] in "\"'":
        return _text(name), place + 5
    return None


class _Literals:
    """Strings, numbers, lists and objects, and the variables that were set to one."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = tokens
        self._variables: dict[str, Any] = {}
        self._reads_left = 20 * len(tokens)  # Keeps deeply nested calls from taking long.

    def token(self, place: int) -> str:
        self._reads_left -= 1
        return self._tokens[place] if place < len(self._tokens) and self._reads_left > 0 else ""

    def assign(self, place: int) -> None:
        if place > 1 and self.token(place - 2) == ".":  # Some object changes; we cannot tell which.
            self._variables = {k: v for k, v in self._variables.items() if isinstance(v, str)}
        else:
            self._variables[self.token(place - 1)] = self.value(place + 1)[0]

    def value(self, place: int, depth: int = 0) -> tuple[Any, int]:
        """The value of the expression that begins here, and the place after it."""
        value, after = self._operand(place, depth)
        while self.token(after) == "+":
            more, after = self._operand(after + 1, depth)
            is_text = isinstance(value, str) and isinstance(more, str)
            value = value + more if is_text and len(value) < _LONGEST_TEXT else None
        if self.token(after) in _ENDS:
            return value, after
        return None, self._skip(place) if depth else after

    def _operand(self, place: int, depth: int) -> tuple[Any, int]:
        token = self.token(place)
        if token in ("{", "[") and depth < _DEEPEST:
            return self._collection(place, depth + 1)
        if token[:1] in ('"', "'", "`"):
            return _text(token), place + 1
        if token == "String" and self.token(place + 2) == "raw":
            return self.token(place + 3)[1:-1], place + 4
        if token.isdecimal() and len(token) < 18:
            return int(token), place + 1
        if token in _OPENERS or token in _CLOSERS or token == "await":
            return None, self._skip(place) if depth else place
        return self._variables.get(token), place + 1

    def _collection(self, place: int, depth: int) -> tuple[Any, int]:
        is_object, fields, items = self.token(place) == "{", {}, []
        while (key := self.token(place := place + 1)) and key not in _CLOSERS:
            has_value = is_object and self.token(place + 1) == ":"
            value, place = self.value(place + 2 * has_value, depth)
            fields[_text(key) if is_object and key[0] in "\"'" else key] = value
            items.append(value)
            if self.token(place) != ",":
                break
        return fields if is_object else items, place + 1

    def _skip(self, place: int) -> int:
        depth = 0
        while (token := self.token(place)) and (depth or (token != "," and token not in _CLOSERS)):
            depth += (token in _OPENERS) - (token in _CLOSERS)
            place += 1
        return place


def _text(token: str) -> str:
    """A string's text. A template keeps its `${...}` as written."""
    text = _ESCAPE.sub(_unescaped, token[1:-1])
    if text.isascii():
        return text
    return str(scrubbed(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")))


def _unescaped(escape: re.Match[str]) -> str:
    if escape[4]:
        return _ESCAPED.get(escape[4], escape[4])
    try:
        return chr(int(escape[1] or escape[2] or escape[3], 16))
    except ValueError:
        return escape[0]
