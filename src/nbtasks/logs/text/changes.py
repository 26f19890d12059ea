"""What the work changed: edits, commits and pull requests."""

from __future__ import annotations

import re
from collections.abc import Iterator

from nbtasks.logs import limits
from nbtasks.logs.rows import Call
from nbtasks.logs.text.calls import Fetched, fetch_calls, strings_in
from nbtasks.logs.text.reader import TextReader
from nbtasks.logs.text.sessions import Session, Values

_COMMITS = re.compile(r"\bgit\b[^\n|;&]*\b(?:commit|cherry-pick|revert)\b")
_COMMITTED = re.compile(r"^\[(?:detached HEAD|\S+)(?: \(root-commit\))? ([0-9a-f]{7,40})\] ", re.M)
_LISTED = re.compile(r"^([0-9a-f]{7,40}) (?:\(HEAD[^)]*\) )?(.+)", re.M)
_OPENS_REQUEST = re.compile(r"\b(?:gh\s+pr|glab\s+mr)\s+create\b")
_REQUEST = re.compile(r"^https?://\S+/(?:pull|merge_requests)/\d+(?=\s*$)", re.M)


def changes(reader: TextReader, sessions: list[Session]) -> Iterator[Values]:
    wanted = [(s, list(filter(_may_change, s.part.calls))) for s in sessions]
    fetched = fetch_calls(reader, wanted)
    for session, calls in wanted:
        seen = set()
        for call in calls:
            text = fetched[id(call)]
            if call.files and call.outcome == "ok":
                yield from (session.keys_of(call) | edit for edit in _edits(text))
            for kind, ref in _made(text):
                if ref not in seen:
                    seen.add(ref)
                    yield session.keys_of(call) | {"kind": kind, "ref": ref}
        for note in session.part.notes:
            if note.kind == "pull_request" and note.detail not in seen:
                yield session.keys_of(note) | {"kind": note.kind, "ref": note.detail}


def _may_change(call: Call) -> bool:
    if call.files or call.kind != "shell":
        return bool(call.files) and call.outcome == "ok"
    summary = call.summary or ""
    is_cut = len(summary) >= limits.SUMMARY_CHARACTERS
    return is_cut or bool(_COMMITS.search(summary) or _OPENS_REQUEST.search(summary))


def _edits(text: Fetched) -> Iterator[Values]:
    diffs = text.diffs()
    for path in diffs or text.call.files or ():
        edit: Values = {"kind": "edit", "ref": path}
        if diffs.get(path):
            signs = [line[:1] for line in diffs[path].split("\n")]
            edit |= {"lines_added": signs.count("+"), "lines_removed": signs.count("-")}
        yield edit


def _made(text: Fetched) -> Iterator[tuple[str, str]]:
    """A commit counts also if a later part of its command failed, such as the push."""
    command, output = " ".join(strings_in(text.input)), text.output or ""
    commits = bool(_COMMITS.search(command))
    hashes = _COMMITTED.findall(output) if commits else []
    hashes = hashes or [commit.value for commit in text.of("commit")]
    hashes = hashes or (_listed(command, output) if commits else [])
    yield from (("commit", sha) for sha in hashes)
    yield from (("pull_request", request.value) for request in text.of("pull_request"))
    if _OPENS_REQUEST.search(command) and "already exists" not in output:
        yield from (("pull_request", url) for url in _REQUEST.findall(output))


def _listed(command: str, output: str) -> list[str]:
    """A quiet commit shows in `git log --oneline`, beside the subject that the command gave it."""
    hashes: dict[str, str] = {}
    for sha, subject in _LISTED.findall(output):
        if subject in command and re.search(rf"""["'\n]{re.escape(subject)}["'\n]""", command):
            hashes.setdefault(subject, sha)  # An older commit may have the same subject.
    return list(reversed(hashes.values()))
