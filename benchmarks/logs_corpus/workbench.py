"""Ordinary tool calls and their results."""

from __future__ import annotations

from .values import (
    TOOL_WEIGHTS,
    WORDS,
    Call,
    Client,
    Source,
    rejected,
)


class Workbench:
    """Invents ordinary tool calls; large results appear twice, as in real logs."""

    def __init__(self, rng: Source, client: Client, cwd: str):
        self.rng, self.client, self.cwd = rng, client, cwd

    def call(self) -> Call:
        return getattr(self, self.rng.pick(TOOL_WEIGHTS).lower())()

    def path(self, suffix: str = "py") -> str:
        return "{}/src/{}/{}_{}.{}".format(self.cwd, *self.rng.choices(WORDS, k=3), suffix)

    def bash(self) -> Call:
        rng = self.rng
        tool_input = {"command": rng.code(90, 1.0, 5_000), "description": rng.title()}
        output = rng.code(300, 1.6, 30_000)
        if rng.dirty and rng.chance(0.005):  # output truncated in the middle of an emoji
            output += "\ud83d…"
        if rng.chance(0.08):
            text = f"Exit code 1\n{output}"
            return Call("Bash", tool_input, text, f"Error: {text}", True)
        if rng.chance(0.005):  # task-like text in an unrelated result
            output += '\nTask #1 created successfully: {"name":"TaskCreate"}'
        detail = {"stdout": output, "stderr": "", "interrupted": False, "isImage": False}
        if self.client.planner == "tasks":
            detail["noOutputExpected"] = False
        return Call("Bash", tool_input, output, detail, False)

    def read(self) -> Call:
        if self.rng.chance(0.008):
            return self.read_image()
        path, text = self.path(), self.rng.code(2_500)
        lines = text.split("\n")
        layout = "{}\t{}" if self.client.modern else "{:>6}→{}"
        numbered = "\n".join(layout.format(n, line) for n, line in enumerate(lines, 1))
        file = {
            "filePath": path,
            "content": text,
            "numLines": len(lines),
            "startLine": 1,
            "totalLines": len(lines),
        }
        return Call("Read", {"file_path": path}, numbered, {"type": "text", "file": file})

    def read_image(self) -> Call:
        data = self.rng.blob(110_000, 0.9, 1_500_000)
        source = {"type": "base64", "data": data, "media_type": "image/png"}
        file = {"base64": data, "type": "image/png", "originalSize": len(data) * 3 // 4}
        return Call(
            "Read",
            {"file_path": self.path("png")},
            [{"type": "image", "source": source}],
            {"type": "image", "file": file},
        )

    def edit(self) -> Call:
        rng, path = self.rng, self.path()
        old, new = rng.code(200, 1.0), rng.code(350, 1.0)
        tool_input = {"file_path": path, "old_string": old, "new_string": new}
        if rng.chance(0.05):
            return rejected("Edit", tool_input, "String to replace not found in file.")
        removed, added = old.split("\n"), new.split("\n")
        start = rng.randint(1, 400)
        patch = {
            "oldStart": start,
            "oldLines": len(removed),
            "newStart": start,
            "newLines": len(added),
            "lines": [f"-{line}" for line in removed] + [f"+{line}" for line in added],
        }
        detail = {
            "filePath": path,
            "oldString": old,
            "newString": new,
            "originalFile": rng.code(8_000, 0.9),
            "structuredPatch": [patch],
            "userModified": False,
            "replaceAll": False,
        }
        return Call("Edit", tool_input, f"The file {path} has been updated successfully.", detail)

    def write(self) -> Call:
        path, text = self.path(), self.rng.code(3_500, 1.0)
        detail = {
            "type": "create",
            "filePath": path,
            "content": text,
            "structuredPatch": [],
            "originalFile": None,
        }
        reply = f"File created successfully at: {path}"
        return Call("Write", {"file_path": path, "content": text}, reply, detail)

    def grep(self) -> Call:
        text = self.rng.code(300, 1.2, 20_000)
        tool_input = {"pattern": self.rng.choice(WORDS), "output_mode": "content"}
        detail = {
            "mode": "content",
            "numFiles": 0,
            "filenames": [],
            "content": text,
            "numLines": text.count("\n") + 1,
        }
        return Call("Grep", tool_input, text, detail)

    def glob(self) -> Call:
        paths = [self.path() for _ in range(self.rng.size(4, 1.3, 100))]
        detail = {
            "filenames": paths,
            "durationMs": self.rng.randint(5, 400),
            "numFiles": len(paths),
            "truncated": False,
        }
        return Call("Glob", {"pattern": "**/*.py"}, "\n".join(paths), detail)
