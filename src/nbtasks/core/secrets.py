"""Mask passwords and tokens in text that is about to be shared, and cut text safely.

This knows the usual shapes: it lowers the risk, and cannot promise that nothing is left.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any

MASK = "•••"

# Looking ahead at the first letters makes the search several times as fast.
_NAME = (
    r"(?=[acelpst][aceinoprsuw])(?:pass(?:word|wd|phrase)|(?<=[_;-])(?:pass|pwd|auth)|secret|token"
    r"|credentials?|(?:api|access|secret|private|account|license|encryption|signing)[_-]?key)"
)
_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)++"|'(?:[^'\\\n]|\\.)++')"""
_UNCLOSED, _BARE = r"""["'][^\s"'`&;].*""", r"""(?:[^\s"'`&;\\]|\\++(?!["']))++"""
# A variable such as $TOKEN is no secret, and is needed to run the command again.
_VALUE = rf"""(?!["']?\$[{{(A-Za-z_])({_QUOTED}|{_UNCLOSED}|{_BARE})"""
# From a program's name to one of its options, and on to the value: in a shell, or in a list.
_OPTION, _GAP = r"""[^\n|;]{0,300}?[ "']""", r"""(?: +|["'],\s*)"""
_SETTING = rf"{_NAME}(?:_\w{{1,20}})?(?<!_file)(?<!_path)(?<!_id)"
_PREFIX = (
    r"(?:sk-|[sr]k_(?:live|test)_|gh[opsu]_|github_pat_|glpat-|xox[abprs]-|hf_|npm_|pypi-|AIza)"
)
# The halves of {"name": "DB_PASSWORD", "value": "x"}, in JSON, Python or YAML.
_NAMED = rf"""(?:name|key)["']?[:=] *["']?[\w./-]{{0,80}}?(?:{_SETTING}|authorization)\b["']?"""
_VALUED = r"""value["']?[:=] *"""

# Each pattern's one group is the secret. A pattern is compiled and run only if the text holds one
# of its hints, since every write of the task file comes through here.
_WORDS = ("pass", "pwd", "auth", "secret", "token", "credential", "key")
_VALUES = ('value"', "value'", "value:", "value=")
_PATTERNS = (
    (("private key",), r"(?s)BEGIN[ A-Z]{0,20} PRIVATE KEY-----\s(.+?)\s?(?:-----END|\Z)"),
    (("private key",), r"(?m)^((?:[\w+/=]++\s){1,100}+)-----END[ A-Z]{0,20} PRIVATE KEY"),
    (("://",), r"://[^\s:/@]*:(?!\$[{A-Za-z_])([^\s/]+)@"),
    (("://",), r"://([\w-]{20,})@"),
    (("hooks.slack.com",), r"hooks\.slack\.com/services/([\w/]+)"),
    (("sig",), r"(?i)[?&](?:sig|signature|x-amz-signature)=([^\s&\"']+)"),
    (("key=",), r"(?:[?&]key|_KEY)=" + _VALUE),
    (("authorization",), r"(?i)authorization[\"']?: *[\"']?(?:\w+ +)?+" + _VALUE),
    (("bearer",), r"(?i)\bbearer +((?=[a-z]*[\d._-])[\w.~+/=-]{8,})"),
    (("cookie",), r"(?i)\bcookie[\"']?: *[\"']?([^\s=]{1,200}=[^\n\"']+)"),
    (_WORDS, rf"(?i){_SETTING} ?= ?(?!=){_VALUE}"),
    (_WORDS, rf"(?i){_NAME}[\"']: *{_VALUE}"),
    # In prose, such as "Rotate the token: ask Ada", only a value with a digit or a sign counts.
    (_WORDS, rf"(?i){_NAME}: *(?=[\"']|\S{{0,200}}[\d_@#%+/]){_VALUE}"),
    (_WORDS, rf"(?i)(?<![^\s\"'])--?[\w-]{{0,30}}{_NAME}{_GAP}(?![\"']?-){_VALUE}"),
    (_VALUES, rf"(?i){_NAMED},?\s*[\"']?\w{{0,12}}{_VALUED}{_VALUE}"),
    (_VALUES, rf"(?i){_VALUED}({_QUOTED}),\s*[\"']?{_NAMED}"),
    (("</",), rf"(?i)<[\w:.-]{{0,40}}?{_SETTING}(?: [^<>]{{0,200}})?>\s*+(?!\$\{{)([^<]+)</"),
    (("password '",), r"(?i)\bpassword ('[^'\n]+')"),
    (("mysql", "mariadb"), rf"\b(?:mysql|mariadb){_OPTION}-p(?![\"'][,\]]){_VALUE}"),
    (("sshpass", "login", "mongo"), rf"\b(?:sshpass|login|mongo){_OPTION}-p{_GAP}{_VALUE}"),
    (("redis-cli",), rf"redis-cli{_OPTION}-a{_GAP}{_VALUE}"),
    (("curl",), rf"curl{_OPTION}(?:-u|--user){_GAP}?[^\s:]{{1,200}}:{_VALUE}"),
    (
        ("sk-", "k_live_", "k_test_", "ghp_", "gho_", "ghs_", "ghu_", "_pat_", "glpat-", "xox",
         "hf_", "npm_", "pypi-", "akia", "asia", "aiza", "eyj"),
        rf"\b({_PREFIX}(?=[\w-]{{0,200}}[\dA-Z])[\w-]{{16,}}|A[KS]IA[A-Z\d]{{16}}"
        r"|eyJ[\w-]{8,2000}\.[\w-]{8,}\.[\w-]+)",
    ),
    # A map resumes by its items' subjects, so their cut, before a digest, can never change.
    (("… ",), rf"(?:://|\b(?:{_PREFIX}|A[KS]IA|eyJ))([^\s/]{{1,200}})… \w{{12}}\)"),
    (("… ",), rf"(?i){_NAME}>([^/]{{1,200}}/?\w{{0,40}})… \w{{12}}\)"),
    (("… ",), rf"(?i){_VALUED}([\"'][^,]{{1,200}})(?:,[^,]{{0,80}})?… \w{{12}}\)"),
)  # fmt: skip

# Text often comes as JSON, as a repr or in colour. It is also searched with these undone.
_ESCAPE = r"""((?:[\x1b␛]|\\u001b|\\x1b)\[[\d;]{0,20}m|\\["'\\/nrt])"""
_UNESCAPED = {"n": "\n", "r": "\r", "t": "\t", "m": ""}
_DEEPEST_QUOTING = 5
# What is read past a cut: a little, and the rest of that word, since some tokens are very long.
_CONTEXT, _LONGEST_SECRET = 100, 4_000


def mask_secrets(text: str) -> str:
    """The text with `MASK` in place of each password or token. Masking twice changes nothing."""
    pieces: list[str] = []
    done = 0
    for _, start, end, _ in sorted(_secrets(text), key=lambda found: found[1]):
        if start > done or not pieces:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def excerpt(text: str, size: int, start: int = 0) -> str:
    """`size` characters of the text, from `start` on, which counts from the end if negative.

    Every cut of a text that may be shared goes through here. A secret that the cut would leave
    unrecognisable is overwritten with dots. All else stays exact, for `mask_secrets` to find.
    """
    if not start and len(text) <= size:
        return text
    start, stop, _ = slice(start, None).indices(len(text))
    stop, offset = min(stop, start + size), max(0, start - _LONGEST_SECRET)
    word = text[stop + _CONTEXT : stop + _LONGEST_SECRET].partition(" ")[0]
    around = text[offset : stop + _CONTEXT] + word
    kept = text[start:stop]
    for found in _secrets(around):
        before, first, last, after = (place + offset - start for place in found)
        if (start and before <= 0) or after > size:
            first, last = max(first, 0), min(last, len(kept))
            kept = kept[:first] + MASK[0] * (last - first) + kept[last:] if first < last else kept
    return kept


def mask_data(value: Any) -> Any:
    """JSON data without secrets. A value's name can mark it as one, or the option before it."""
    if isinstance(value, dict):
        hidden = secret_keys(value)
        return {key: MASK if key in hidden else mask_data(item) for key, item in value.items()}
    if not isinstance(value, list):
        return mask_secrets(value) if isinstance(value, str) else value
    words = [item if isinstance(item, str) else "" for item in value]
    items, starts = list(map(mask_data, value)), [0, *accumulate(len(w) + 1 for w in words)]
    for _, start, end, _ in _secrets(" ".join(words)):
        for place in range(bisect_right(starts, start) - 1, bisect_left(starts, end)):
            if words[place] == items[place]:
                items[place] = MASK
    return items


def secret_keys(fields: Mapping[str, Any]) -> set[str]:
    """The keys of the values that are secrets because of what they are called."""
    names = {key: key for key in fields}
    for key, name in fields.items():
        if isinstance(name, str) and key.lower().endswith(("name", "key")):
            names |= {other: name[-80:] for other in fields if other.lower().endswith("value")}
    has_value = (key for key in fields if fields[key] and type(fields[key]) in (str, int, list))
    return {key for key in has_value if _names_a_secret(key) or _names_a_secret(names[key])}


@lru_cache(1024)
def _names_a_secret(name: str) -> bool:
    return any(mask_secrets(name + rest).endswith(MASK) for rest in ("=x", '": x=x'))


def _secrets(text: str, depth: int = _DEEPEST_QUOTING) -> Iterator[tuple[int, ...]]:
    """For each secret: where the text that gives it away starts, its own span, and that end."""
    lowered = text.lower()
    for hints, pattern in _PATTERNS:
        if any(map(lowered.__contains__, hints)):
            for found in re.finditer(pattern, text):
                (start, end), secret = found.span(1), found[1]
                opens = secret[0] in "\"'"
                closes = opens and len(secret) > 2 and secret[-1] == secret[0]
                yield found.start(), start + opens, end - closes, found.end()
    if depth and len(pieces := re.split(_ESCAPE, text)) > 1:
        plain = pieces.copy()
        plain[1::2] = (_UNESCAPED.get(code[-1], code[-1]) for code in pieces[1::2])
        here, there = ([0, *accumulate(map(len, own))] for own in (pieces, plain))
        for before, *rest in _secrets("".join(plain), depth - 1):
            # The escape just before a token is what sets it apart from the word before.
            places = ((at, bisect_right(there, at, 1) - 1) for at in (before - 1, *rest))
            yield tuple(at + here[piece] - there[piece] for at, piece in places)
