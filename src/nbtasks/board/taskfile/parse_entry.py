"""Read the parts of one entry: its title and its fields."""

from __future__ import annotations

import re

from nbtasks.board.limits import MAX_NAME
from nbtasks.board.taskfile.dates import read_time
from nbtasks.board.taskfile.document import Entry
from nbtasks.board.taskfile.escape import CUT, NEWLINE, unescape
from nbtasks.board.taskfile.vocabulary import EMOJI, FIELDS, OUR_LABELS, is_status_word, read_status
from nbtasks.core.task import FINISHED, Job, Status

_ID = re.compile(
    rf"[*`]*(?:\\?\[([^\[\]]{{1,{3 * MAX_NAME}}})\]|【([^【】]{{1,{MAX_NAME}}})】)"
    r"(?!\()[*`]*[:：]?\s*"
)
_BOX = re.compile(r"\[[ xX]\](?=\s|$)")
_MARKER = re.compile(rf"(?<![^\s])({OUR_LABELS}|{EMOJI})( \(interrupted\))?")
_OUR_MARKER = re.compile(rf"(?<![^\s])({OUR_LABELS})( \(interrupted\))?")
_TICK = r"(?:\\?\[[xX]\\?\]|[✅✔✓☑❌✗✘✖]\ufe0f?)"
_TAG = r"\s*+\{(?:review|(plan|after|parent|renamed): ((?:[^\\}]|\\.)*+))\}"
_TAGS = rf"(?P<tags>(?:{_TAG})*+)(?: {CUT}$)?"
_TAIL = re.compile(
    rf"(?:\s*(?P<when>\d{{4}}-\d\d-\d\d(?: \d\d:\d\d)?))?{_TAGS}\s*(?:[—–:：-]+\s*)?(?P<result>.*)",
    re.S,
)
_POINTER = re.compile(r" \(memory/(\d{4}-\d\d-\d\d)\.md\)$")
_BACKGROUND = re.compile(
    r"(?:session[:：\s]+)?(?P<session>(?!on\s|pid\b)[^\s(（`—][^(（`—]*?)??[\s,]*"
    r"(?:[(（]?(?:pid[:：=\s]*|(?<=[(（]))(?P<pid>[0-9]{1,9})[)）]?)?[\s,]*"
    r"(?:(?:\bon |@|在 ?)\s*(?P<host>[^\s`,—]+))?[\s,:：—–-]*",
    re.I,
)
_OUR_FORM = (
    rf"[-*+] (?:\\?\[(?>.*?(?:{OUR_LABELS}))(?: \(interrupted\))?(?: \{{review\}})?"
    rf"(?: [\d: -]{{16}})?(?:{_TAG})*+(?: {CUT}|(?: — .*)? \(memory/[\d-]+\.md\))?"
    r"|\*\*Background\*\*: [^`]*`.*`(?: \((?:lost|finished)\))?"
    r"|\*\*(?:Requested|Updated)\*\*: [\d: -]{16})"
)


def has_our_form(line: str) -> bool:
    """Whether it is a one-line entry, a job or a time, exactly as we write those."""
    return re.fullmatch(_OUR_FORM, line) is not None


def read_title(title: str, *, is_line: bool) -> Entry:
    """A heading's text, or a one-line entry after its bullet."""
    entry = Entry(None, "", title, is_line)
    rest = title
    lead = _BOX.match(rest) or re.match(rf"{EMOJI}(?=\s*[\[【])", rest)
    if lead:
        entry.tick, rest = read_status(lead[0]), rest[lead.end() :].lstrip()
        entry.wording = entry.tick if is_line else None
    if found := _ID.match(rest):
        name = found[1] or found[2]
        name = unescape(name.removesuffix("\\") if "\\[" in found[0] else name).strip()
        if 0 < len(name) <= MAX_NAME:
            entry.id, rest = name, rest[found.end() :]
    if is_line:
        rest = _read_line_tail(entry, rest)
    entry.subject = unescape(rest, in_line=is_line).strip() or entry.id or ""
    return entry


def take_status_from_title(entry: Entry) -> None:
    """For a heading such as `## [x] [3] Fit model`, or with no Status, `## [3] Fit model ✅`."""
    tick, status = entry.tick, entry.status
    # Beside a Status line, `## [x] Title` may also be a task with the id x.
    is_ticked = tick and tick.status in FINISHED and (entry.id or status == Status.PENDING)
    if tick and (not entry.wording or (is_ticked and status not in FINISHED)):
        entry.wording = tick
    elif not entry.wording and (found := _MARKER.search(entry.subject)):
        before, after = entry.subject[: found.start()], entry.subject[found.end() :]
        whole = read_status(entry.subject[found.start() :])
        entry.wording = whole if whole.is_plain else read_status(found[0])
        entry.subject = (before if whole.is_plain else before + after.lstrip()).strip() or entry.key


def take_tick(entry: Entry, subjects: list[str], *, may_be_renamed: bool) -> None:
    """For a tick that was added at either end of a heading, to one of a task's `subjects`."""
    pattern = rf"^{_TICK}\s*|{_TICK}(?: ?(?:done|completed|failed|完成|失败))?$"
    for found in re.finditer(pattern, entry.subject, re.I):
        rest = (entry.subject[: found.start()] + entry.subject[found.end() :]).strip()
        is_new = may_be_renamed and all(found[0].strip() not in known for known in subjects)
        if rest and entry.subject not in subjects and (is_new or rest in subjects):
            entry.subject, entry.tick = rest, read_status(found[0])
            take_status_from_title(entry)
            return


def _read_line_tail(entry: Entry, text: str) -> str:
    if pointer := _POINTER.search(text):
        entry.day, text = pointer[1], text[: pointer.start()]
    marker = _OUR_MARKER.search(text) or _MARKER.search(text)
    if marker is None:
        tags = re.search(rf"(?=\s\{{|\s{CUT}$){_TAGS}$", text) if entry.id else None
        if tags:
            _read_tags(entry, tags["tags"])
        return text[: tags.start()] if tags else text
    subject, rest, said = text[: marker.start()].strip(), text[marker.end() :], marker[0]
    # An emoji with another word: `✅ done`, or `✅ 待办` where only the emoji was edited.
    word = re.match(r" ?(in progress|[^\W\d]+)(?=\s*(?:$|[—–:：{-]|\d{4}-))", rest)
    if word and not re.search(r"\w", said) and read_status(word[0]).by_word:
        said, rest = said + word[0], rest[word.end() :]
    wording = read_status(said)
    is_ticked = entry.wording is not None and entry.wording.by_emoji == "completed"
    entry.wording = entry.wording if is_ticked else wording
    if not subject:
        entry.has_title = False
        return rest.lstrip(" —–:：")
    _read_after_status(entry, rest)
    return re.sub(r"(?<![\\—–])[—–]+$", "", subject) or subject


def take_status_after(entry: Entry, subject: str) -> None:
    """For a line whose status is a bare word, such as `- [3] Fit model done: R² 0.9`."""
    pattern = r"[\s—–:：,-]++[(\[*]*+(in[ _-]progress|[^\W\d]+(?: [^\W\d]+)??)[)\]*.!]*+"
    found = re.match(pattern + r"(?=$|\s*[—–:：{-]| \d{4}-)", entry.subject[len(subject) :])
    if found and entry.subject.startswith(subject) and is_status_word(found[1]):
        rest = entry.subject[len(subject) + found.end() :]
        entry.subject, entry.wording = subject, read_status(found[1])
        _read_after_status(entry, rest)


def _read_tags(entry: Entry, text: str) -> None:
    for name, value in re.findall(_TAG, text):
        if name:
            text = unescape(f"{value}\\}}", in_line=True)[:-1]
            setattr(entry, "blocked_by" if name == "after" else name, text)


def _read_after_status(entry: Entry, rest: str) -> None:
    tail = _TAIL.fullmatch(rest)
    assert tail is not None
    entry.updated = read_time(tail["when"]) if tail["when"] else None
    _read_tags(entry, tail["tags"])
    if tail["result"] and entry.status in ("completed", "failed"):
        entry.result = unescape(tail["result"])
    elif tail["result"]:
        entry.notes.append(unescape(tail["result"]))


def read_field(entry: Entry, label: str, raw: str) -> None:
    """Add one field, with its continuation lines, to the entry. What is not understood is kept."""
    name, value = FIELDS.get(label.lower()), unescape(raw).strip()
    if name and value in ("", "-", "—", "…", "...", "（无）", "(none)"):
        return
    if name in ("status", "requested", "updated", "background") and "\n" in raw:
        raw, _, more = raw.partition("\n")
        read_field(entry, label, raw)
        read_field(entry, "notes", more)
    elif name == "status":
        entry.repeats_status |= entry.wording is not None
        if entry.wording and not entry.wording.is_plain:
            entry.extras.append((f"Earlier {label}", entry.wording.text))
        entry.wording = read_status(value.replace("{review}", "").strip())
    elif name in ("requested", "updated") and (moment := read_time(value)):
        entry.is_spliced |= name == "requested" and entry.requested is not None
        setattr(entry, name, moment)
    elif name == "plan" and (span := re.fullmatch(r"(`+) ?(.+?) ?\1", raw.strip()[:400])):
        entry.plan = span[2]
    elif name == "renamed" and re.fullmatch(r"[0-9a-f]{8}", value):
        entry.renamed = value
    elif name == "background":
        _read_background(entry, label, raw.strip())
    elif name == "notes":
        entry.notes += [] if _is_half_typed_markup(value) else [value]
    elif name in ("result", "description"):
        earlier = getattr(entry, name)
        setattr(entry, name, f"{earlier}\n{value}" if earlier else value)
    elif (
        name in ("owner", "plan", "blocked_by", "parent")
        and _is_name(name, value)
        and not getattr(entry, name)
    ):
        setattr(entry, name, value)
    elif not _is_derived(name, value):
        entry.extras.append((unescape(label), value))


def _is_half_typed_markup(text: str) -> bool:
    """Bare markup, or a field's label that an autosave caught before it was one."""
    label = text.strip("*").lower()
    return not text.strip("#*<!->") or (
        text[:2] == "**" and any(f.startswith(label) for f in FIELDS)
    )


def _is_name(name: str, value: str) -> bool:
    # Agents also use "Plan" for their steps, so that one counts as a name only in backticks or
    # as a single word.
    if name == "plan" and not re.fullmatch(r"[\w./-]+", value, re.A):
        return False
    return "\n" not in value and (name == "blocked_by" or len(value) <= MAX_NAME + 6)


def _is_derived(name: str | None, value: str) -> bool:
    """Lines that we write from the store and need not read back."""
    ours = {"progress": r"[\d.e+]+( / [\d.e+]+)? done", "more": r"\d+ more lines? …"}
    return name in ours and re.fullmatch(ours[name], value) is not None


def _read_background(entry: Entry, label: str, raw: str) -> None:
    raw = raw if "`" in raw else raw.removesuffix(" (lost)")
    start = raw.find("`", _end_of_quoted_session(raw))
    fence = re.match("`*", raw[start:]) if start >= 0 else None
    end = raw.rfind(fence[0]) if fence else -1
    if fence and end > start:
        head, command, rest = raw[:start], raw[start + fence.end() : end], raw[end + fence.end() :]
    else:
        head, command, rest = (*re.split(r"\s[—–-]+\s|$", raw, maxsplit=1), "")
    found = _BACKGROUND.fullmatch(head.replace("`", "")) if len(head) < 400 else None
    is_understood = (
        found and (fence or found["pid"]) and rest.strip() in ("", "(finished)", "(lost)")
    )
    if found and (fence or found["pid"]):
        session, pid, host = (
            part and unescape(part) for part in found.group("session", "pid", "host")
        )
        state = "finished" if "(finished)" in rest else "unknown"
        command = command.strip().replace(NEWLINE, "\n")
        entry.jobs.append(Job(session, int(pid) or None if pid else None, host, command, state))
    elif pid_in_prose := re.search(r"\bpid[:：=\s]*([1-9][0-9]{0,8})\b", raw, re.I):
        entry.jobs.append(Job(None, int(pid_in_prose[1]), None, command.strip()))
    if not is_understood:
        entry.extras.append((f"{label} (as written)" if entry.jobs else label, unescape(raw)))


def _end_of_quoted_session(raw: str) -> int:
    found = re.match(r"`[\w.-]+`(?=\s*[(（])", raw)
    return found.end() if found else 0
