import pytest

from nbtasks.notebook.magic_arguments import read_plan


@pytest.mark.parametrize(
    ("line", "subject", "done"),
    [
        ("Load prices", "Load prices", False),
        ("  * Load  ", "Load", False),
        ("12) Load", "Load", False),
        ("1、加载", "加载", False),
        ("- [ ] Load", "Load", False),
        ("1. [X] Load", "Load", True),
        ("[x] Load", "Load", True),
        ("- - Load", "- Load", False),
        ("#12 is back", "#12 is back", False),
        ("-5 degrees", "-5 degrees", False),
        ("3.5 million rows", "3.5 million rows", False),
        ("**Bold** $x {y}?", "**Bold** $x {y}?", False),
        ("[x](link)", "[x](link)", False),
    ],
)
def test_a_line(line, subject, done):
    assert read_plan(line) == [(subject, None, done, None)]


def test_structure_is_skipped_and_indented_text_describes():
    text = "\ufeff# Plan\r\n\r\n- Fit\r\n\tRidge\r\n  then trees\n  - Tune\n---\n- [ ]\nA\n  B"
    assert [item[:2] for item in read_plan(text)] == [
        ("Fit", "Ridge\nthen trees"),
        ("Tune", None),
        ("A", None),
        ("B", None),
    ]


def test_running_the_cell_again_respects_what_a_person_did(kernel, board):
    cell = "%%tasks\n- [x] Load\n- Fit $x {y}?\n- Plot\n- Send"
    assert kernel.run(cell).stdout == "Added 4 tasks.\n"
    board.complete("Fit $x {y}?")
    board.delete("Plot")
    board.update("Send", subject="Post")
    assert (
        kernel.run(f"{cell}\n- Rest").stdout == "Added 1 task. The plan already had 4 of these.\n"
    )
    assert [(task.subject, task.status) for task in board] == [
        ("Load", "completed"),
        ("Fit $x {y}?", "completed"),
        ("Post", "pending"),
        ("Rest", "pending"),
    ]
