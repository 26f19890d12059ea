"""No part of a secret reaches a file that is written for others, however it is quoted or cut."""

import gzip
import itertools
import json
import random

import pyarrow.parquet as pq
import pytest

from nbtasks import Board, PlanTools, read_logs
from nbtasks.board.mapping.items import name_items
from nbtasks.cli.main import main
from nbtasks.core.secrets import excerpt, mask_data, mask_secrets
from nbtasks.panel.html_report import write_report

PIECE = "Zq7"
SECRET = PIECE * 8
SHAPES = [
    'DB_PASSWORD="X X"', "PASS_PHRASE=1 TOKEN='X X'", 'password="X\\"X"', "pg://ada:X@db/a",
    "https://X@example.org", "ghp_X", "\x1b[32mghp_X\x1b[0m", "a\nsk-X", "eyJX.X.X", "mysql -p'X'",
    'run --password "X"', '["run", "--password", "X X"]', '["curl", "-u", "ada:X"]',
    '{"password": "X"}', '{"name": "DB_PASSWORD", "value": "X"}', "<password>X X</password>",
    '{"value": "X", "name": "DB_PASSWORD"}', "- name: API_KEY\n  value: X", '{"Cookie": "a=X"}',
    '<add key="DbPassword" value="X"/>', '"Authorization": "Basic X"',
    'env["API_KEY"] = "X"', "token = `X X`", 'getenv("API_KEY", "X")', "a\n--token X",
    'smtp.login("ada", "X X")', 'login("X")',
    "pg:\\/\\/ada:X@db", "-----BEGIN PRIVATE KEY-----\nX\nX\n-----END PRIVATE KEY-----",
]  # fmt: skip
QUOTINGS = [str, repr, json.dumps, lambda text: json.dumps(repr(text))]
PLANTED = [quote(shape.replace("X", SECRET)) for shape in SHAPES for quote in QUOTINGS]
DATA = [
    {"password": SECRET},
    {"args": ["run", "--password", f"{SECRET} {SECRET}"]},
    {"args": ["mysql", f"-p{SECRET}"]},
    {"value": SECRET, "name": "DB_PASSWORD"},
    {"env": [{"Name": "API_KEY", "Value": SECRET}]},
    {"headers": {"Authorization": f"Basic {SECRET}"}},
]
# The lengths to which texts are cut.
LIMITS = (60, 80, 100, 120, 160, 185, 200, 240, 320, 400, 500, 2_000, 4_000)


def test_no_cut_leaves_a_piece_of_a_secret():
    for planted in PLANTED:
        text = f"a b {planted} c"
        assert mask_secrets(mask_secrets(text)) == mask_secrets(text)
        for size in range(1, len(text) + 1):
            for kept in (excerpt(text, size), excerpt(text, size, -size)):
                assert len(kept) == size
                assert PIECE not in mask_secrets(kept), (text, kept)


def test_the_subject_of_a_long_item_hides_the_secret_that_its_cut_runs_through():
    items = {f"{'q' * n} {planted} {'q' * 200}" for planted in PLANTED for n in range(60, 180)}
    for _, subject, *_ in name_items(str, items, None).given:
        assert PIECE not in mask_secrets(subject), subject


def test_a_cut_changes_nothing_but_the_secret_that_it_runs_through():
    assert excerpt("TOKEN=abc pg://ada:hunter2@db", 22) == "TOKEN=abc pg://ada:•••"
    assert excerpt("TOKEN=abc and more", 13) == "TOKEN=abc and"


def test_data_keeps_all_but_its_secrets():
    given = {"args": ["run", "--token", "a b", "-v", 3], "name": "PORT", "value": "80"}
    assert mask_data(given) == given | {"args": ["run", "--token", "•••", "-v", 3]}


def planted_texts(seed):
    """Each shape in each quoting, placed so that one of the limits runs through it."""
    rng = random.Random(seed)
    for planted in PLANTED:
        before = rng.choice(LIMITS) - rng.randrange(len(planted))
        yield f"{'q' * before} {planted} end"


def shell(**arguments):
    return str(arguments)


def transcript(session, text, data):
    ids = itertools.count()

    def call(name, given):
        use = {"type": "tool_use", "id": f"{session}t{next(ids)}", "name": name, "input": given}
        yield "assistant", [{"type": "text", "text": text}, use]
        yield "user", [{"type": "tool_result", "tool_use_id": use["id"], "content": text}]

    todo = {"content": text, "status": "completed", "activeForm": text}
    messages = [
        ("user", text),
        *call("TodoWrite", {"todos": [todo | {"status": "in_progress"}]}),
        *call("Bash", {"command": text}),
        *call("Grep", {"pattern": text}),
        *call("Write", {"file_path": "/p/a", "content": text}),
        *call("Edit", {"file_path": "/p/a", "old_string": text, "new_string": f"{text}."}),
        *call("deploy", data),
        *call("TodoWrite", {"todos": [todo]}),
        ("assistant", [{"type": "text", "text": text}]),
    ]
    for n, (role, content) in enumerate(messages):
        message = {"id": f"{session}m{n}", "role": role, "content": content}
        record = {"type": role, "uuid": f"{session}u{n}", "sessionId": session, "message": message}
        yield json.dumps(record | {"timestamp": f"2026-03-02T09:00:{n:02}Z"}) + "\n"


def readable(path):
    if path.suffix == ".parquet":
        return str(pq.read_table(path).to_pylist())
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode()


def assert_clean(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    texts = {path: readable(path) for path in files}
    assert any("•••" in text for text in texts.values())
    for path, text in texts.items():
        at = text.find(PIECE)
        assert at < 0, (path, text[max(0, at - 150) : at + 50])


@pytest.mark.slow
def test_no_file_for_others_holds_a_piece_of_a_secret(tmp_path):
    out, logs, project = (tmp_path / name for name in ("out", "logs", "project"))
    for folder in (out, logs, project):
        folder.mkdir()
    board, texts = Board(project), list(planted_texts(seed=1))
    for n, text in enumerate(texts):
        data = DATA[n % len(DATA)]
        (logs / f"s{n}.jsonl").write_text("".join(transcript(f"s{n}", text, data)), "utf-8")
        task = board.add(text if len(text) < 500 else f"Task {n}", description=text)
        board.note(task, text)
        board.attach(task, command=text, host="far")
        assert PIECE not in readable(project / "memory" / "tasks.md")
        board.complete(task, text if n % 5 > 1 else {**data, "text": text})
    board.map(str, texts)
    agent = PlanTools(Board(project, plan="agent"), approve=[shell], timeout=0)
    for arguments in (*DATA, *({"command": text} for text in texts[::5])):
        agent.call(shell, **arguments)
        assert PIECE not in readable(project / "memory" / "tasks.md")

    sources = [str(logs), str(project / ".nbtasks" / "logs")]
    write_report(board, out / "board.html")
    write_report(read_logs(sources), out / "logs.html", text=True)
    main(["export", *sources, "--text", "--to", str(out / "archive.parquet")])
    assert any(out.glob("archive.parquet/_text/*"))
    assert_clean(out, project / "memory")


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("text", [False, True])
def test_a_report_has_the_results_of_tasks_only_with_text(tmp_path, count, text):
    for session in "ab"[:count]:
        lines = transcript(session, "Check the invoices", {})
        said = "".join(lines).replace('"text": "Check the invoices"', '"text": "Quinces are due"')
        (tmp_path / f"{session}.jsonl").write_text(said)
    write_report(read_logs(tmp_path), tmp_path / "report.html", text=text)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("Quinces" in page, '"result":"Quinces are due"' in page) == (text, text)
