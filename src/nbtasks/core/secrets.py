"""Mask passwords and tokens in text that is about to be shared, and cut text safely.

This knows the usual shapes: it lowers the risk, and cannot promise that nothing is left.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

MASK = "•••"

# Looking ahead at the first letters makes the search several times as fast.
_NAME = (
    r"(?=[acelpst密口令][aceinoprsuw码钥令牌])(?:pass(?:word|wd|phrase)|(?<=[_;-])(?:pass|pwd|auth)"
    r"|secret|token|credentials?|密码|密钥|口令|令牌"
    r"|(?:api|access|secret|private|account|license|encryption|signing)[_ -]?key)"
)
_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)++"|'(?:[^'\\\n]|\\.)++'|`[^\s`][^`\n]*+`)"""
_UNCLOSED = r"""(?:["'][^\s"'`&;]|`\w).*"""
# An ampersand ends a value only where a command or a URL's next parameter follows.
_BARE = r"""(?:[^\s"'`&;\\]|\\++(?!["'])|&(?=[^\s&])(?![\w.;-]{1,40}=))++"""
# A variable such as $TOKEN is no secret, and is needed to run the command again.
_VALUE = rf"""(?!["'`]?\$[{{(A-Za-z_])({_QUOTED}|{_UNCLOSED}|{_BARE})"""
# From a program's name to one of its options, and on to the value: in a shell, or in a list.
_OPTION, _GAP = r"""[^\n|;]{0,300}?[ "']""", r"""(?: +|["'],\s*)"""
_SETTING = rf"{_NAME}(?:_\w{{1,20}})?(?<!_file)(?<!_path)(?<!_id)"
_PREFIX = (
    r"(?:sk-|[sr]k_(?:live|test)_|gh[opsu]_|github_pat_|glpat-|xox[abprs]-|hf_|npm_|pypi-|AIza)"
)
# The halves of {"name": "DB_PASSWORD", "value": "x"}, in JSON, Python or YAML.
_NAMED = rf"""(?:name|key)["']?[:=] *["']?[\w./-]{{0,80}}?(?:{_SETTING}|authorization)\b["']?"""
_VALUED = r"""value["']?[:=] *"""
# A diff's sign or a line's number, which stays between them when the text is put on one line.
_SIGN = r"(?:[+-] |\d{1,7}[→:|]? )?"
# What stands between a name and its value. The less it looks like code, the more the value must
# look like a secret, so that "Rotate the token: ask Ada" and "Set API_TOKEN first" stay.
_WORD = r"[^\s\u3000-\u9fff]{0,200}?"
_LITERAL = r"""(?:\w{0,20}\(\s{0,80})?[bfr]?(?=["'`]\S)"""
_MIXED = rf"(?=[!-~]{{6}})(?={_WORD}\d)(?={_WORD}[a-z])"
_ASSIGNED = (
    rf"""["']?\]?(?:: ?[\w.\[\] |]{{1,30}}?)? {{0,40}}(?::?=|=>|<-) {{0,40}}{_LITERAL}"""
    r"| {0,40}= ?(?!=)"
)
_LABELLED = (
    r"""["']: *|: *[|>][+-]?\s+"""
    rf"""|[*`]{{0,2}}[:：]\**+ *(?=["'`]|{_WORD}[\d_@#%+/])"""
    rf"|(?: is)? +{_MIXED}(?-i:(?={_WORD}[a-z])(?={_WORD}\d{_WORD}[A-Z]|{_WORD}\d[a-z]+\d))"
)
# A name such as DB_PASSWORD is no word of prose. Its value may be the next argument.
_IN_CODE = rf"(?=[acelpst][aceinoprsuw])(?:(?<=_)|(?=[a-z]{{3,10}}_)){_SETTING}"

# The first of a call's arguments, which is the user if the second is a password.
_USER = r"(?:[^,()\n]|\([^()\n]{0,80}\)){1,80}+,\s*"

# Each pattern's one group is the secret. Every write of the task file and every cut in a log comes
# through here, so these are tried only where a name starts,
_AT_A_NAME = (
    rf"(?i){_SETTING}(?:{_ASSIGNED}){_VALUE}",
    rf"(?i){_NAME}(?:{_LABELLED}){_VALUE}",
    rf"(?i){_IN_CODE} +(?:--body |--value |-b )?{_MIXED}{_VALUE}",
)
# and each of these is compiled and run only if the text holds one of its hints.
_WORDS = ("pass", "pwd", "auth", "secret", "token", "credential", "key", "密", "令")
_VALUES = ('value"', "value'", "value:", "value=")
_PATTERNS = (
    (("private key",), r"(?s)BEGIN[ A-Z]{0,20} PRIVATE KEY-----\s(.+?)\s?(?:-----END|\Z)"),
    (("private key",), r"(?m)^((?:[\w+/=]++\s){1,100}+)-----END[ A-Z]{0,20} PRIVATE KEY"),
    (("://",), r"://[^\s:/@]*:(?!\$[{A-Za-z_])([^\s/]+)@"),
    (("://",), r"://([\w-]{20,})@"),
    (("hooks.slack.com",), r"hooks\.slack\.com/services/([\w/]+)"),
    (("sig",), r"(?i)[?&](?:sig|signature|x-amz-signature)=([^\s&\"']+)"),
    (("key=",), r"(?:[?&]key|_KEY)=" + _VALUE),
    (("authorization",), r"(?i)authorization(?:[\"']?:|[\"']\] ?=) *[\"']?(?:\w+ +)?+" + _VALUE),
    (("bearer",), r"(?i)\bbearer +((?=[a-z]*[\d._-])[\w.~+/=-]{8,})"),
    (("cookie",), r"(?i)\bcookie[\"']?: *[\"']?([^\s=]{1,200}=[^\n\"']+)"),
    (_WORDS, rf"""(?i)\(\s*["']\w{{0,60}}?{_IN_CODE}["'],\s*(?:default=)?(?=["']){_VALUE}"""),
    (_WORDS, rf"(?i)(?<![^\s\"'])--?[\w-]{{0,30}}{_NAME}{_GAP}(?![\"']?-){_VALUE}"),
    (_VALUES, rf"(?i){_NAMED},?\s*+{_SIGN}[\"']?\w{{0,12}}{_VALUED}{_VALUE}"),
    (_VALUES, rf"(?i){_VALUED}({_QUOTED}),\s*[\"']?{_NAMED}"),
    (("</",), rf"(?i)<[\w:.-]{{0,40}}?{_SETTING}(?: [^<>]{{0,200}})?>\s*+(?!\$\{{)([^<]+)</"),
    ((" '",), r"(?i)\b(?:password|identified (?:with \w+ )?by) ('[^'\n]+')"),
    (("machine ",), rf"\bmachine \S+\s+login \S+\s+password {_VALUE}"),
    (("auth",), rf"""(?i)auth(?:enticate|["']:)? ?=? ?\(\s*{_USER}(?=["']){_VALUE}"""),
    (("login",), rf"""(?i)login\(\s*(?:{_USER})?+(?=["']){_VALUE}"""),
    (("-stdin", "--with-token"), rf"echo (?:-n )?{_VALUE} *\|{_OPTION}--(?:\w+-stdin|with-token)"),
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
)  # fmt: skip
_HINTS = {hint for hints, _ in _PATTERNS for hint in hints}

# Text often comes as JSON, as a repr, in colour, with continued or numbered lines, or as a diff.
# It is also searched with these undone, and without the lines that a diff removes.
_COLOUR = r"\[[\d;]{0,20}m"
_ESCAPE = rf"""(\x1b{_COLOUR}|␛{_COLOUR}|\\(?:(?:u001b|x1b){_COLOUR}|["'\\/nrt]|\r?\n))"""
_MARGIN, _REMOVED = r"(?m)^(\+|-(?!-| \S)| {0,8}\d{1,7}[\t→:|])", r"(?m)^(-.*\n)"
_UNESCAPED = {"\\n": "\n", "\\r": "\r", "\\t": "\t"} | {f"\\{sign}": sign for sign in "\"'\\/"}
_DEEPEST_QUOTING = 5
# What is read past a cut: a little, and the rest of that word, since some tokens are very long.
_CONTEXT, _LONGEST_SECRET = 100, 4_000
_compiled = cache(re.compile)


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
    for found in _matches(text):
        (start, end), secret = found.span(1), found[1]
        opens = secret[0] in "\"'`"
        closes = opens and len(secret) > 2 and secret[-1] == secret[0]
        yield found.start(), start + opens, end - closes, found.end()
    for pieces, plain in _unwrapped(text) if depth else ():
        here, there = ([0, *accumulate(map(len, own))] for own in (pieces, plain))
        for before, *rest in _secrets("".join(plain), depth - 1):
            # The escape just before a token is what sets it apart from the word before.
            places = ((at, bisect_right(there, at, 1) - 1) for at in (before - 1, *rest))
            yield tuple(at + here[piece] - there[piece] for at, piece in places)


def _matches(text: str) -> Iterator[re.Match[str]]:
    present = set(filter(text.lower().__contains__, _HINTS))
    for hints, pattern in _PATTERNS if present else ():
        if not present.isdisjoint(hints):
            yield from _compiled(pattern).finditer(text)
    if not present.isdisjoint(_WORDS):
        names = [name.start() for name in _compiled(f"(?i)(?={_NAME})").finditer(text)]
        for pattern in _AT_A_NAME if names else ():
            end = 0
            for start in names:
                if start >= end and (found := _compiled(pattern).match(text, start)):
                    end = found.end()
                    yield found


def _unwrapped(text: str) -> Iterator[tuple[list[str], list[str]]]:
    """The text in pieces, and the same pieces with one layer of its wrapping taken off."""
    is_escaped = _compiled(_ESCAPE).search(text)
    for wrapping in (_ESCAPE,) if is_escaped else (_MARGIN, _REMOVED)[: 1 + ("\n+" in text)]:
        if len(pieces := _compiled(wrapping).split(text)) > 1:
            plain = pieces.copy()
            plain[1::2] = (_UNESCAPED.get(code, "") for code in pieces[1::2])
            yield pieces, plain
