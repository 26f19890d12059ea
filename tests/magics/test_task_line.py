import json

import pytest

from nbtasks import Board
from nbtasks.samples import write_logs
from tests.support.processes import wait_for

AS_TYPED = [
    "don't stop",
    "say \"hi\" to 'them'",
    '"one" and "two"',
    'a 5" nail',
    "fix #12 # not a comment",
    "costs $5 or $price or $$",
    "{price} {print(1)} {{x}} {",
    "why is it slow?",
    "really??",
    "what (is this?",
    "is '''this open?",
    "--force is broken",
    "-v",
    "document the --json flag",
    "the --owner",
    "before -- after",
    r"C:\new\table \n",
    "ends with a backslash \\",
    "修复登录问题，为什么？",
    "为什么?",
    "two  spaces; and a semicolon;",
    "a = b % c !ls <b>é</b> 🎉",
]


def test_text_arrives_as_typed(kernel, board):
    kernel.run("price = 3")
    for text in AS_TYPED:
        assert kernel.run(f"%task add {text}").stderr == ""
    assert [task.subject for task in board] == AS_TYPED


def test_text_arrives_as_typed_among_other_lines(kernel, board):
    lines = [f"    %task add {text}" for text in AS_TYPED]
    ran = kernel.run("\n".join(["price = 3", "if price:", *lines, "price + 1"]))
    assert ([task.subject for task in board], ran.value) == (AS_TYPED, "4")


def test_notes_and_results_arrive_as_typed(kernel, board):
    board.add("Load")
    for text in AS_TYPED:
        kernel.run(f"%task note 1 {text}")
    kernel.run("%task done Load is $5 {right}?")
    assert (list(board["Load"].notes), board["Load"].result) == (AS_TYPED, "is $5 {right}?")


def test_strings_and_other_cell_magics_are_left_alone(kernel, project):
    assert kernel.run('"""\n%task add why?\n"""').value == repr("\n%task add why?\n")
    kernel.run("%%writefile notes.txt\n%task add why?\n%%task X")
    assert (project / "notes.txt").read_text() == "%task add why?\n%%task X\n"
    assert not (project / ".nbtasks").exists()


def test_quotes_around_a_whole_text_are_removed(kernel, board):
    kernel.run('%task add "Support --plan too" --description "Soon --owner me"')
    kernel.run("%task add -- --json --plan x")
    assert [(task.subject, task.description) for task in board] == [
        ("Support --plan too", "Soon --owner me"),
        ("--json --plan x", None),
    ]


def test_options_take_prose_and_go_on_either_side(kernel, board):
    kernel.run("%task add Load prices")
    kernel.run("%task add --id=fit Fit it --description Ridge, isn't it? --blocked-by Load prices")
    kernel.run("%task edit Fit it --owner Ada L. --subject Fit the model")
    task = board["fit"]
    assert task[1:6] == ("Fit the model", "pending", "Ridge, isn't it?", None, "Ada L.")
    assert task.blocked_by == ("1",)
    printed = kernel.run("%task --plan other --json add Don't  panic").stdout
    assert (json.loads(printed)["plan"], json.loads(printed)["subject"]) == (
        "other",
        "Don't  panic",
    )


def test_the_longest_known_subject_is_the_task(kernel, board):
    kernel.run("%%tasks\nLoad\nLoad prices\n1 more thing")
    kernel.run("%task done Load prices 250 rows")
    kernel.run('%task note "Load" prices are stale')
    kernel.run("%task fail 1 more thing")
    assert [(task.status, task.result, task.notes) for task in board] == [
        ("pending", None, ("prices are stale",)),
        ("completed", "250 rows", ()),
        ("failed", None, ()),
    ]


def test_a_job_runs_its_command_in_the_shell(kernel, board):
    kernel.run("%task launch Say it --plan main -- x='a  b'; echo \"$x\" \\\n --json")
    wait_for(lambda: board["Say it"].status == "completed")
    assert kernel.run("%task output Say it").stdout == "a  b --json\n"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%task done Lod prices", "Closest: 1 'Load prices'."),
        ("%task done 7 all good", "No task '7'"),
        ("%task add", "The subject is empty"),
        ("%task ad Fit", "Unknown verb 'ad'. Did you mean add?"),
        ("%task edit 1 --blocked-by 1", "dependency cycle"),
        ("%task note 1", "The text is missing"),
        ("%task list everything", "takes no text"),
        ("%task launch Train", "The command is missing"),
        ("%task use x --bord y", "Usage: %task use PLAN"),
        ("%task use x --board $nowhere", "names no variable"),
        ("%tasks nothing", "'nothing' is not a variable"),
        ("%tasks --al", "Unknown option '--al'. %tasks takes --board"),
        ("%tasks 3", "cannot be shown"),
        ("%tasks add Fit", "Did you mean: %task add Fit"),
        ("%%tasks Fit\nx = 1", "use %%task SUBJECT"),
        ("%%tasks\n# Only a heading", "no tasks"),
        ("%task_logs nowhere", "nowhere"),
    ],
)
def test_an_error_is_one_line(kernel, board, cell, message):
    board.add("Load prices")
    ran = kernel.attempt(cell)
    assert (ran.status, ran.tracebacks, ran.stderr.count("\n")) == ("error", [], 1)
    assert message in ran.stderr


def test_a_mistyped_budget_runs_nothing(kernel, board):
    typos = ["--budgte 2", "-budget 2", "budget=2", "—budget $2", "--bud=.5", "--budget"]
    typos += ["--budget 2 dollars", "-- budget 2", "-b 0.02", "-b2", "--bu=2", "--budget:2"]
    typos += ["--budget $ 2", "--budget USD 2", "--budget one dollar", "--budget {B * 2}", "-b $B"]
    typos += ["--budget $B # cheap", "--budgte two", "budget = 2", "(budget=2)"]
    for typo in (
        *typos,
        "——budget 2",
        "Q3--budget 2",
        "--max-budget 2",
        "--max_cost 2",
        "budget_usd=2",
    ):
        for cell in (f"%%task Sales {typo}\nran = True", f"%task add Sales {typo}"):
            assert "--budget DOLLARS" in kernel.attempt(cell).stderr
    assert "in dollars" in kernel.attempt("%%task --budget 5 cents Sales\nran = True").stderr
    assert (list(board), kernel.run("print('ran' in globals())").stdout) == ([], "False\n")
    subjects = [
        "Budget 2027",
        "Try --depth 2",
        "Fit b=2 cost=3",
        "Switch -b x",
        "Draw --widget 2",
        "Sales -- budget review",
        '"Add --budgte 2"',
    ]
    for subject in subjects:
        kernel.run(f"%%task {subject} --budget 3\npass")
    assert [(t.subject, t.budget) for t in board] == [(s.strip('"'), 3) for s in subjects]


def test_an_error_stops_run_all(kernel):
    assert [ran.status for ran in kernel.run_all("%task done 1", "1")] == ["error", "aborted"]


def test_a_warning_is_one_line(kernel, project):
    (project / "memory").mkdir()
    (project / "memory/tasks.md").write_text("| Task | Who |\n|---|---|\n| Shop | me |\n")
    stderr = kernel.run("%task add Load").stderr
    assert stderr.startswith("nbtasks: warning: ")
    assert stderr.count("\n") == 1


def test_the_board_is_fixed_at_first_use(kernel, board, tmp_path):
    kernel.run(f"%task add One\n%cd -q {tmp_path}\n%task add Two")
    assert [task.subject for task in board] == ["One", "Two"]


def test_use_chooses_board_and_plan(kernel, tmp_path):
    kernel.run(f"where = {str(tmp_path)!r}\nboard = %task use first --board $where")
    kernel.run("%task add One\nboard.add('Two')\nother = %task use second plan\n%task add Three")
    assert [task.subject for task in Board(tmp_path, plan="first")] == ["One", "Two"]
    assert [task.subject for task in Board(tmp_path, plan="second plan")] == ["Three"]


def test_a_board_in_memory_keeps_all_its_plans(kernel, project):
    kernel.run("b = %task use main --board :memory:\n%task add One --plan x\n%task add Two")
    listed = json.loads(kernel.run("%task list --all --json").stdout)
    assert [task["subject"] for task in listed] == ["Two", "One"]
    assert [path.name for path in project.iterdir()] == [".git"]


def test_tasks_shows_the_panel_of_the_board_or_a_variable(kernel):
    kernel.run("from nbtasks import *; tools = PlanTools(); tools.add_tasks(['In memory'])")
    kernel.run("%task add On disk")
    for line, subject in (("%tasks", "On disk"), ("%tasks tools", "In memory")):
        widget, table = kernel.run(line).displays
        assert "application/vnd.jupyter.widget-view+json" in widget
        assert subject in table["text/plain"]


def test_task_logs_returns_logs(kernel, tmp_path):
    kernel.run(f"folder = {str(write_logs(tmp_path / 'my logs'))!r}")
    ran = kernel.run("logs = %task_logs $folder --project ledger\nlen(logs.sessions)")
    assert ran.value == "3"


def test_a_variable_called_task_is_still_python(kernel):
    kernel.run("task: int = 1")
    assert kernel.run("task + 1").value == "2"
    assert kernel.attempt("tasks[0]").error == "NameError"


@pytest.mark.parametrize("magic", ["%task", "%tasks", "%%task", "%%tasks", "%task_logs"])
def test_help_has_an_example(kernel, magic):
    ran = kernel.run(f"{magic}?")
    assert magic in "".join([*ran.pages, ran.stdout]).partition("Example")[2]


@pytest.mark.parametrize("line", ["%task add --help", "%task help add", "%task add?"])
def test_a_verb_has_help(kernel, board, line):
    assert "--blocked-by TASK" in kernel.run(line).stdout
    assert list(board) == []


@pytest.mark.slow
def test_tab_completes_verbs_options_tasks_and_plans(kernel):
    kernel.run("%%tasks\nLoad prices\nLoad volumes\nFit")
    assert kernel.complete("%task re") == ["%task resume-all", "%task reopen", "%task reset"]
    assert kernel.complete("%task add Plot --ow") == ["%task add Plot --owner"]
    assert kernel.complete("%task done Lo") == ["%task done Load prices", "%task done Load volumes"]
    assert kernel.complete("%task done Load v") == ["%task done Load volumes"]
    assert kernel.complete("%task move 1 --before F") == ["%task move 1 --before Fit"]
    assert kernel.complete("%task use m") == ["%task use main"]
    assert kernel.complete("%task add pri") == []
    assert "print" in kernel.complete("pri")
