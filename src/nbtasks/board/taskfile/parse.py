"""Split a task file into entries and loose text, however it was typed and saved."""

import codecs
import json
import re
from collections import Counter

from nbtasks.board.limits import MAX_NAME
from nbtasks.board.taskfile.document import (
    EMOJI,
    FIELDS,
    OUR_LABELS,
    Document,
    Entry,
    is_status_word,
    read_status,
    read_time,
    says_nothing,
    section_of,
)
from nbtasks.board.taskfile.escape import (
    CUT,
    MARK_PATTERN,
    NEWLINE,
    NO_LINT,
    FileMark,
    from_version_1,
    unescape,
)
from nbtasks.board.taskfile.state import Paragraph
from nbtasks.core.task import FINISHED, Job, Status
from nbtasks.core.text import storable, strip_ansi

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
# A one-line entry, a job or a time, exactly as we write those.
_OUR_FORM = (
    rf"[-*+] (?:\\?\[(?>.*?(?:{OUR_LABELS}))(?: \(interrupted\))?(?: \{{review\}})?"
    rf"(?: [\d: -]{{16}})?(?:{_TAG})*+(?: {CUT}|(?: — .*)? \(memory/[\d-]+\.md\))?"
    r"|\*\*Background\*\*: [^`]*`.*`(?: \((?:lost|finished)\))?"
    r"|\*\*(?:Requested|Updated)\*\*: [\d: -]{16})"
)

_HEADING = re.compile(r" {0,3}(#{1,6})(?:\s+|(?=[\[【])|(?<=##)(?=[^\s#]))(\S.*)")
_BULLET = re.compile(r"(\s*+)(?:[-*+–—]\s+|[•·‣◦]\s*|\d{1,3}[.)]\s+|-(?=\*\*|\[))?(.*)")
_BOLD_FIELD = re.compile(r"(\*\*|__)([^*]{1,60}?)\s*(?:[:：]\s*\1|\1\s*[:：])\s*(.*)")
_PLAIN_FIELD = re.compile(r"[*_]?([^:：*_]{1,20}?)[*_]?\s*[:：][*_]?\s*(.*)")
_FENCE = re.compile(r"\s*+(`{3,}+(?!.*`)|~{3,})")
_FOOTER = re.compile(
    r"> (Not shown: .* \(`nbtasks list --all`\)\. ?)?(… marks a cut \(`nbtasks show ID`\)\.)?"
    r"|> Needs you: .* \(`nbtasks inbox`\)|> Map .* \(`nbtasks list`\)"
)
_WRAPPED = re.compile(
    r"^[-*+] .*+(?:\n  (?!\s*[-*+] ).++)++"
    r"|^> [MN].*+(?:\n> (?!Needs you: |Not shown: |Map ).++)++",
    re.M,
)


def _read_title(title: str, *, is_line: bool) -> Entry:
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


def _take_status_from_title(entry: Entry) -> None:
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
            _take_status_from_title(entry)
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


def _read_field(entry: Entry, label: str, raw: str) -> None:
    """Add one field, with its continuation lines, to the entry. What is not understood is kept."""
    name, value = FIELDS.get(label.lower()), unescape(raw).strip()
    if name and value in ("", "-", "—", "…", "...", "（无）", "(none)"):
        return
    if name in ("status", "requested", "updated", "background") and "\n" in raw:
        raw, _, more = raw.partition("\n")
        _read_field(entry, label, raw)
        _read_field(entry, "notes", more)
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
    quoted_session = re.match(r"`[\w.-]+`(?=\s*[(（])", raw)
    start = raw.find("`", quoted_session.end() if quoted_session else 0)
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


def decode(raw: bytes, errors: str = "strict") -> str:
    """The text with plain newlines. Raises UnicodeDecodeError if the bytes are not Unicode."""
    # Incremental, since half a save can end inside a character.
    text = codecs.getincrementaldecoder(json.detect_encoding(raw))(errors).decode(raw)
    # Text pasted from a terminal or a web page brings colour codes and no-break spaces.
    text = strip_ansi(text.rstrip("\0\x1a")).replace("\ufeff", "").replace("\xa0", " ")
    return storable(re.sub(r"\r\r\n|\r\n?", "\n", text))


def parse(text: str) -> Document:
    lines = _WRAPPED.sub(_unwrapped, text).split("\n")
    if "\\" in text and re.search(r"^<!-- nbtasks v1 ", text, re.M):
        lines = list(map(from_version_1, lines))
    return _Parser(lines).run()


def _unwrapped(found: re.Match[str]) -> str:
    """A line in our own form, whole again after a formatter has wrapped it. Others stay."""
    line = re.sub(r" *\n(?:> | +)", " ", found[0])
    is_ours = len(line) < 5000 and (_FOOTER.fullmatch(line) or re.fullmatch(_OUR_FORM, line))
    return line if is_ours else found[0]


def is_our_layout(document: Document, *, was_ours: bool) -> bool:
    """Whether we may write to this file. Tables, checklists and prose are someone else's."""
    if document.format_version or not (document.entries or document.loose):
        return True
    stated = [entry for entry in document.entries if entry.id and entry.wording]
    if not (was_ours or document.has_active_heading or any(entry.status for entry in stated)):
        return False  # Such as a change log, whose entries are "released".
    blocks = [entry for entry in stated if not entry.is_line]
    if any(entry.number is None for entry in blocks):
        return True
    # Numbered entries with a status are also how people list bugs, risks and decisions.
    loose = [t for place, t in document.loose if place != "top" or not document.has_active_heading]
    bare = [e for e in document.entries if not (e.is_line or e.wording)]
    has_own_headings = not was_ours and (bare or any(text.startswith("#") for text in loose))
    if blocks or (stated and document.has_active_heading):
        return not has_own_headings
    if not document.has_active_heading:
        return False
    if any(entry.wording and not entry.is_line for entry in document.entries):
        return not has_own_headings
    return was_ours or not (
        loose
        or any(e.notes or (e.is_line and e.is_unfinished and not e.id) for e in document.entries)
        or (bare and any(e.is_line for e in document.entries))
    )


class _Parser:
    def __init__(self, lines: list[str]) -> None:
        self.lines = [line.replace(NO_LINT, "").rstrip() for line in lines]
        # The level of each part's heading. A deeper `## Archive` is a task's title.
        self.levels: dict[str | None, int] = {}
        for heading in filter(None, map(_HEADING.fullmatch, self.lines)):
            part = section_of(heading[2])
            self.levels[part] = min(len(heading[1]), self.levels.get(part, 6))
        self.document = Document()
        # top, active, completed, other (under a heading of the author's), or tail (after our mark)
        self.section = "top"
        self.place = "top"
        self.other_level = 0
        self.outer_section = "top"
        self.entry: Entry | None = None
        self.entry_level = 0
        self.field: tuple[str, int, list[str]] | None = None
        self.paragraph: list[str] = []
        self.after_blank = False

    def run(self) -> Document:
        fenced = self._fenced_lines()
        for number, line in enumerate(self.lines):
            if number in fenced:
                self._text(line, verbatim=True)
            elif not self._ours(line):
                self._line(number, line)
            self.after_blank = not line and number not in fenced
        self._end_entry()
        languages = Counter(e.wording.language for e in self.document.entries if e.wording)
        languages.pop(None, None)
        if languages:
            self.document.language = languages.most_common(1)[0][0]
        return self.document

    def _fenced_lines(self) -> set[int]:
        fenced: set[int] = set()
        opened: tuple[int, str] | None = None
        for number, line in enumerate(self.lines):
            fence = _FENCE.match(line)
            if opened is None:
                opened = (number, fence[1]) if fence else None
            elif fence and fence[1].startswith(opened[1]) and line.strip() == fence[1]:
                fenced.update(range(opened[0], number + 1))
                opened = None
        # A model sometimes saves its whole answer inside one fence.
        written = [number for number, line in enumerate(self.lines) if line]
        if written and set(range(written[0], written[-1] + 1)) == fenced:
            self.lines[written[0]] = self.lines[written[-1]] = ""
            return set()
        return fenced

    def _ours(self, line: str) -> bool:
        if found := re.match(MARK_PATTERN, line):
            version, board, seq, next_id, digest = found.groups()
            mark = board and FileMark(board, int(seq), int(next_id), digest, int(version))
            self.document.mark, self.document.format_version = mark or None, int(version)
            self._enter("tail")
            if rest := line[found.end() :].strip():
                self._line(len(self.lines), rest)
        footer = _FOOTER.fullmatch(line) if len(line) > 2 else None
        if footer and footer[1]:
            self.document.hidden = sum(map(int, re.findall(r"(\d{1,9}) [ip]", footer[1])))
        return bool(found or footer)

    def _line(self, number: int, line: str) -> None:
        if not line:
            self._end_paragraph()
        elif heading := _HEADING.fullmatch(line):
            self._heading(number, line, len(heading[1]), heading[2])
        elif says_nothing(line) and (self.section not in ("top", "other") or self.entry):
            if found := re.search("none|[无無]", line):
                self.document.language = "en" if found[0] == "none" else "zh"
        else:
            self._body(line)

    def _heading(self, number: int, line: str, level: int, title: str) -> None:
        entry = _read_title(title, is_line=False)
        has_fields = self._opens_with_field(number)
        is_nested = self.entry is not None and not self.entry.is_line and level > self.entry_level
        is_entry = entry.id or (has_fields and level > 1)
        section = None if is_entry or is_nested else section_of(title)
        if section and level <= self.levels[section]:
            self.document.has_active_heading |= section == "active"
            self._enter(section)
            return
        if self.section == "other" and level <= self.other_level:
            self._enter(self.outer_section if level > 1 else "top")
        is_bare_task = (
            level > self.levels.get("active", 1)
            and not is_nested
            and self.section in ("active", "tail")
        )
        if entry.id or has_fields or is_bare_task:
            self._begin(entry, level)
        elif is_nested:
            self._text(line, verbatim=False)
        else:
            if self.section != "other":
                self.outer_section, self.other_level = self.section, level
            self._enter("other")
            self.paragraph.append(line)

    def _opens_with_field(self, number: int) -> bool:
        for line in self.lines[number + 1 : number + 13]:
            if _HEADING.fullmatch(line) or re.match(MARK_PATTERN, line):
                break
            found = _as_field(_split_bullet(line)[2])
            name = found and FIELDS.get(found[0].lower())
            if name == "status" or (name and line.lstrip("-*+ ") != line):
                return True
        return False

    def _body(self, line: str) -> None:
        indent, has_bullet, text = _split_bullet(line)
        found, outer = _as_field(text), self.field and FIELDS.get(self.field[0].lower())
        # Under a one-word field, a deeper field is only untidy indentation.
        is_sibling = found and outer in ("status", "requested", "updated")
        if self.field and indent >= self.field[1] + 2 and not is_sibling:
            self._text(line, verbatim=False)
        elif self.entry and found and not self._is_pasted(line, found[0]):
            self._end_field()
            self.field = (found[0], indent, [found[1]])
        elif not self.entry and found and found[0].lower() in FIELDS and _BOLD_FIELD.match(text):
            self.paragraph.append(line)  # Its heading is gone.
        elif has_bullet and (entry := self._one_line_entry(indent, text)):
            self._begin(entry, 7)
        elif self.entry and has_bullet:
            self._end_field()
            self.field = ("notes", indent, [text])
        else:
            self._text(line, verbatim=False)

    def _is_pasted(self, line: str, label: str) -> bool:
        """Whether a second Status, with no bullet and no bold, only goes on from a note."""
        is_second = self.entry and self.entry.wording and FIELDS.get(label.lower()) == "status"
        is_in_text = self.field and FIELDS.get(self.field[0].lower()) in ("notes", "result")
        return bool(is_second and is_in_text and line.lstrip().startswith(label))

    def _one_line_entry(self, indent: int, text: str) -> Entry | None:
        entry = _read_title(text, is_line=True)
        in_block = self.entry is not None and not self.entry.is_line
        if not entry.subject or (self.entry and indent >= 2):
            return None
        if entry.id and entry.wording:
            return entry
        if self.section in ("top", "other"):
            return None
        stands_apart = (self.after_blank and entry.id) or re.match(r"\[[ xX]\] ", text)
        return entry if stands_apart or not in_block else None

    def _text(self, line: str, *, verbatim: bool) -> None:
        if self.entry and self.entry.is_line and self.after_blank and not line.startswith("  "):
            self._end_entry()
        if self.entry is None:
            self.paragraph.append(line)
        elif self.field and (not self.after_blank or line.startswith("  ") or verbatim):
            depth = self.field[1] + 2
            text = line[depth:] if line[:depth].isspace() else line.lstrip(" " * (not verbatim))
            self.field[2].extend([""] * self.after_blank + [text])
        else:
            self._end_field()
            self.field = ("notes", 0, [line.strip()])

    def _begin(self, entry: Entry, level: int) -> None:
        self._end_entry()
        # A line added after our mark lands below the Completed list, and reads as part of it.
        entry.under_completed = self.section == "completed" or (
            self.section == "tail" and entry.is_line and entry.id is not None and not entry.wording
        )
        self.entry, self.entry_level = entry, level
        self.document.entries.append(entry)
        if self.place == "top":
            self.place = "active"

    def _enter(self, section: str) -> None:
        self._end_entry()
        self.section = section
        self.place = {"active": "active", "completed": "end", "tail": "end"}.get(
            section, self.place
        )

    def _end_field(self) -> None:
        if self.entry and self.field:
            _read_field(self.entry, self.field[0], "\n".join(self.field[2]).strip("\n"))
        self.field = None

    def _end_entry(self) -> None:
        self._end_field()
        self._end_paragraph()
        if self.entry and not self.entry.is_line:
            _take_status_from_title(self.entry)
        self.entry = None

    def _end_paragraph(self) -> None:
        if self.paragraph:
            self.document.loose.append(Paragraph(self.place, "\n".join(self.paragraph)))
        self.paragraph = []


def _split_bullet(line: str) -> tuple[int, bool, str]:
    found = _BULLET.fullmatch(line)
    assert found is not None
    return len(found[1].expandtabs(4)), found.start(2) > found.end(1), found[2]


def _as_field(text: str) -> tuple[str, str] | None:
    if found := _BOLD_FIELD.fullmatch(text):
        return found[2].strip(), found[3]
    found = _PLAIN_FIELD.fullmatch(text)
    return (found[1], found[2]) if found and found[1].lower() in FIELDS else None
