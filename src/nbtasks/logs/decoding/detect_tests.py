"""Tell a test run from another command, and a failing one from a mere error.

The runner's summary decides: `pytest | tail` exits 0, and `pytest: command not found` is no
failing test. A commit or push is a test run if its hooks print a summary.
"""

import re

from nbtasks.core.text import strip_ansi
from nbtasks.logs.rows import CallRow

# An option, with its value unless that is the next command.
_OPTIONS = r"(?:[ \t]+-\S*(?:[ \t]+[^-\s]\S*)??){0,6}"
_MANAGER = r"(?:npm|pnpm|yarn|bun)"
_WRAPPER = (
    r"(?:\w+=(?:\"[^\"]*\"|\S*)|timeout\s+\S+|time|env|sudo|xvfb-run|do|then|if|\{|(?:ba|z)?sh -l?c"
    rf"|(?:npx|bunx|uvx|(?:uv|poetry|pdm|hatch|pipenv|pixi|conda)\s+run|bundle\s+exec){_OPTIONS}"
    rf"|(?:{_MANAGER}|mise){_OPTIONS}(?:\s+(?:exec|dlx|x|run){_OPTIONS}|\s+workspace\s+\S+)?"
    r"|(?:python[\d.]*|py|coverage\s+run)\s+-m|python[\d.]*)"
)
_RUNNER = (
    r"(?:py\.?test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|gotestsum|manage\.py test"
    r"|(?:go|cargo|dotnet|swift|mix|deno|flutter|dart|playwright|rails|rake|bazel)\s+test"
    r"|cargo\s+nextest|node\s+--test"
    rf"|(?:{_MANAGER}|make|just|mise|task|turbo|nx|mvnw?|gradlew?){_OPTIONS}"
    rf"(?:\s+workspace\s+\S+)?(?:\s+run{_OPTIONS})?\s+test[\w:-]*)"
)
_START = (
    rf"[ \t]*(?:(?:[\w.~/-]*/)?{_WRAPPER}[ \t]+[\"']?){{0,6}}(?:[\w.~/-]*/)?{_RUNNER}(?![\w./-])"
)
_COMMAND = re.compile(_START)
# `test` or `jest`, but not in a name such as `a_test.go`, `tests/` or `latest`.
_TEST_WORD = re.compile(r"est(?<=[tj]est)(?<![_/a]test)(?!s?/)")
_SEPARATOR = re.compile(r"[;&|(\n]")
_HERE_DOCUMENT = re.compile(
    r"(?<!<)<<-?[ \t]*\\?['\"]?(\w+)['\"]?([^\n]*).*?(?:\n\s*?\1$|\Z)", re.S | re.M
)
_QUOTED_LINES = re.compile(r"'[^']*+'|\"(?:[^\"\\]++|\\.)*+\"", re.S)
# With nothing after the runner, the exit code is the runner's own.
_AFTER_RUNNER = re.compile(r"[;&|\n]")
_NOT_A_RUN = re.compile(r"--(?:version|help|collect-only|co|no-run)\b|\bgo test -c\b")
_HIDES_PASSES = re.compile(r"\|\s*grep\s+-E?vE?\s+(?:-E\s+)?['\"]?\(?\^ok")
_COMMIT = re.compile(r"(?:^|[;&\n] ?)git (?:commit|push)\b")
_STASH = re.compile(r"\bgit stash\b(?! (?:list|show|drop|clear))( pop| apply)?")

# A summary is a whole line of counts, or a line that only a runner writes. In a monorepo
# the package and script may come first.
_COUNT = (
    r"\d+ (?:tests? )?(?:fail(?:ed|ing|ures?)?|pass(?:ed|ing)?|errors?|skip(?:ped)?|warnings?"
    r"|deselected|x\w+|rerun|todo|total|pending|flaky|tests?|examples?|runs?|assertions?|skips)"
)
# The leading newline lets the search leap from line to line, which `^` does not.
_SUMMARY = re.compile(
    r"\n((?:\S+[ :]test[\w:-]*: )?[= \t]*+"
    r"(?:(?:Tests|Test Suites|Test Files|Summary \[.*\] \d+ tests? run):? +)?"
    rf"{_COUNT}(?:(?:,| \|) {_COUNT})*(?: in [\d.]+ ?m?s\w*)?(?: \(.*\))?[= \t]*$"
    r"|(?:ok|FAIL) *\t.*|ok  +\S+ +(?:[\d.]+s|\(cached\)).*|FAIL$| *+--- FAIL.*|test result: .*"
    r"|(?:OK|FAILED) \(\w+.*\)$|OK$|(?:#|ℹ) fail \d+|(?:Passed|Failed)! .*|\d+% tests passed.*"
    r"|(?:\[\w+\] )?Tests run: \d+, Failures: .*)",
    re.M,
)
_VERDICT = re.compile(r"pass|fail|ok", re.I)
_FAILED_SUMMARY = re.compile(
    r"\b[1-9]\d* (?:tests? )?(?:fail|errors?(?: in |,))|^(?: *--- )?FAIL|: FAILED|^Failed!"
    r"|(?:Failures:|Errors:|^. fail) [1-9]",
    re.M,
)
# Without a summary, as behind `head` or `grep`, these are the next best.
_FAILED = re.compile(
    r"\b[1-9]\d* (?:failed|failing|failures?|fail)\b|\b[1-9]\d* errors? in \d"
    r"|^ ?(?:FAIL\b|FAILED\b|FAILURES!|\(fail\))|\b(?:Failures|Failed): +[1-9]",
    re.M,
)
_PASSED = re.compile(
    r"\b[1-9]\d* (?:passed|passing|pass)\b|^(?:OK\b|ok\s|PASS\b|--- PASS)|\b0 failures\b", re.M
)
_TROUBLE = re.compile(r"error|fail|panic|not found|:\d+:", re.I)
_FAILED_TEST = re.compile(
    r"^ *(?:--- FAIL: (\S+)|FAIL\t(\S+ \[.*\])|(?:FAILED|ERROR) (\S+\.py\S*)"
    r"|(?:FAIL|ERROR): (\w+ \(.*\))"
    r"|test (\S+) \.\.\. FAILED|rspec (\S+:\d+)"
    r"|(?:\(fail\)|FAIL |●) (.+?)(?: [\[(][\d.]+ ?m?s[\])])?$)",
    re.M,
)
_COMMAND_CHARACTERS, OUTPUT_CHARACTERS = 500, 20_000


def kind_of_run(command: str) -> str | None:
    """How a command runs tests, which decides how its output is read. None if it runs none.

    `alone`: the exit code is the runner's. `quiet`: a filter hides what passed. `stashed`: the
    changes are put aside first. `hook`: a commit or push, whose hooks may run tests. Else `run`.
    """
    if _may_name_runner(command):
        bare = _HERE_DOCUMENT.sub(r"\2", command) if "<<" in command else command
        bare = _QUOTED_LINES.sub(_without_separators, bare.replace("\\\n", " "))
        pieces = (piece[:_COMMAND_CHARACTERS] for piece in _SEPARATOR.split(bare))
        runs = [s for s in filter(_may_name_runner, pieces) if _COMMAND.match(s)]
        if runs := [piece for piece in runs if not _NOT_A_RUN.search(piece)]:
            before, _, after = bare.rpartition(runs[-1])
            if is_stashed_after(before, was_stashed=False):
                return "stashed"
            if _HIDES_PASSES.search(command):
                return "quiet"
            return "run" if _AFTER_RUNNER.search(after.removeprefix("&1").rstrip()) else "alone"
    return "hook" if "git " in command and _COMMIT.search(command) else None


def _without_separators(quoted: re.Match[str]) -> str:
    """A separator inside quotes starts no new command."""
    return _SEPARATOR.sub(" ", quoted[0])


def is_stashed_after(command: str, *, was_stashed: bool) -> bool:
    found = _STASH.findall(command) if "stash" in command else ()
    return not found[-1] if found else was_stashed


def read_test_result(call: CallRow, output: str) -> None:
    """Set `test` to `passed` or `failed`, or to `run` if neither summary nor exit code tells."""
    kind, ending = call.test, strip_ansi(output[-OUTPUT_CHARACTERS:]).replace("\r", "")
    call.is_baseline = kind == "stashed"
    summaries = "\n".join(_SUMMARY.findall("\n" + ending))
    if _FAILED_SUMMARY.search(summaries):
        call.test = "failed"
    elif _VERDICT.search(summaries):
        call.test = "passed"
    else:
        call.test = _without_summary(kind, ending, bool(call.is_error))
    if call.test == "failed":
        call.failed_tests = sorted({"".join(names) for names in _FAILED_TEST.findall(ending)})


def _without_summary(kind: str | None, output: str, is_error: bool) -> str | None:
    if kind == "hook":
        return None
    if _FAILED.search(output):
        return "failed"
    if _PASSED.search(output) or (kind == "alone" and not is_error):
        return "passed"
    return "passed" if kind == "quiet" and not _TROUBLE.search(output) else "run"


def _may_name_runner(text: str) -> bool:
    """Most commands stop here, which costs far less than the pattern."""
    if "est" in text and _TEST_WORD.search(text):
        return True
    return "tox" in text or "nox" in text or "rspec" in text or "mocha" in text or "phpunit" in text
