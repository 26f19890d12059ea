"""Edit `memory/tasks.md` as an outside program would."""

from pathlib import Path


class TaskFile:
    def __init__(self, folder):
        self.folder = Path(folder) / "memory"
        self.path = self.folder / "tasks.md"

    def read(self):
        return self.path.read_text("utf-8", "replace")

    def save(self, content):
        self.folder.mkdir(exist_ok=True)
        self.path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def edit(self, old, new, start=None):
        """Replace the first `old`, in the file or in the text that an editor loaded earlier."""
        text = self.read() if start is None else start
        assert old in text
        self.save(edited := text.replace(old, new, 1))
        return edited

    def entry(self, task_id, text=None):
        text = text or self.read()
        start = text.index(f"## [{task_id}]")
        return text[start : text.index("\n\n", start) + 2]

    def daily_notes(self):
        return "".join(path.read_text("utf-8") for path in sorted(self.folder.glob("2*.md")))

    def is_under_cap(self):
        return self.path.stat().st_size < 2000 and len(self.read().splitlines()) < 50


def asked(board):
    """What the inbox asks about the task file, each line after its task's id, without the why."""
    edits = [request for request in board.inbox() if request.kind == "edit"]
    lines = [f"{r.task_id}: {line}" for r in edits for line in r.text.split("\n")]
    return [line for line in lines if not line.endswith("through git or an undo.")]


def answer_all(board, text):
    assert board.inbox()
    for request in board.inbox():
        board.answer(request, text)


def statuses(board):
    return {task.subject: task.status for task in board}
