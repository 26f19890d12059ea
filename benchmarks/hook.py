"""What the hooks of one call cost, as whole processes, beside a bare `python -c pass`.

Run: python benchmarks/hook.py [--rounds N]
"""

import argparse
import compileall
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import nbtasks
from nbtasks.claude_code import install

BOARD_SIZE = 100


def installed_command(payload):
    """The one that the client would run for it, and as it would: in a shell."""
    groups = install.with_ours({}, all_tools=False)["hooks"][payload["hook_event_name"]]
    [group] = (g for g in groups if re.search(g.get("matcher", ""), payload.get("tool_name", "")))
    return ["/bin/sh", "-c", group["hooks"][0]["command"]]


def payloads(project):
    """Each case's goal, and a function that makes the payloads of its next call."""
    created, updated = count(1), count(1)

    def event(name, **fields):
        return {"session_id": "bench", "cwd": str(project), "hook_event_name": name, **fields}

    def tool(name, given, response):
        fields = {"tool_name": name, "tool_input": given}
        return [
            event("PreToolUse", **fields),
            event("PostToolUse", **fields, tool_response=response),
        ]

    def create():
        task = {"id": str(next(created)), "description": "Details. " * 80}
        task["subject"] = f"Step {task['id']}"
        return tool("TaskCreate", task, {"task": task})

    def complete():
        given = {"taskId": str(next(updated)), "status": "completed"}
        return tool("TaskUpdate", given, {"success": True, "updatedFields": ["status"], **given})

    def bash(size):
        return lambda: tool("Bash", {"command": "make"}, {"stdout": "a line\n" * (size // 8)})

    return {
        "SessionStart": (None, lambda: [event("SessionStart", source="compact")]),
        "UserPromptSubmit": (None, lambda: [event("UserPromptSubmit", prompt="Go on.")]),
        "TaskCreate, both hooks": ("5×", create),
        "Other tool, 2 KB, both hooks": ("5 ms", bash(2_000)),
        "Other tool, 30 KB, both hooks": ("5 ms", bash(30_000)),
        "Other tool, 1 MB, both hooks": (None, bash(1_000_000)),
        "TaskUpdate that completes, both hooks": ("5×", complete),
    }


def measure(command, payload, project, environment):
    """Wall and CPU milliseconds."""
    with tempfile.TemporaryFile() as stdin:
        stdin.write(json.dumps(payload).encode())
        stdin.seek(0)
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdin=stdin, stdout=subprocess.DEVNULL, cwd=project, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
    process.returncode = status
    assert status == 0
    return wall * 1000, (usage.ru_utime + usage.ru_stime) * 1000


def check(project, rounds):
    assert not (project / ".nbtasks" / "hook-errors.log").exists()
    mirrored = [(task.subject, task.status) for task in nbtasks.Board(project, plan="claude-bench")]
    assert mirrored == [(f"Step {number + 1}", "completed") for number in range(rounds)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    rounds = parser.parse_args().rounds
    compileall.compile_dir(Path(nbtasks.__file__).parent, quiet=2)
    bare = [sys.executable, "-c", "pass"]
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        (project / ".git").mkdir(parents=True)
        environment = {"HOME": folder, "CLAUDE_CONFIG_DIR": folder, "LANG": "C.UTF-8"}
        board = nbtasks.Board(project)
        nbtasks.PlanTools(board).add_tasks([f"Earlier task {n}" for n in range(BOARD_SIZE)])
        cases = payloads(project)
        samples = {name: [] for name in cases}
        for _ in range(rounds):
            for name, (_, payload) in cases.items():
                base = measure(bare, {}, project, environment)
                hooks = [measure(installed_command(p), p, project, environment) for p in payload()]
                samples[name].append((base, tuple(map(sum, zip(*hooks, strict=True)))))
        check(project, rounds)
    report(cases, samples)


def report(cases, samples):
    median = statistics.median
    bare = [pair[0] for pairs in samples.values() for pair in pairs]
    print("| Process | Wall ms | CPU ms | Wall × bare | CPU × bare | Goal |")
    print("|---|--:|--:|--:|--:|---|")
    wall, cpu = map(median, zip(*bare, strict=True))
    print(f"| `python -c pass` | {wall:.1f} | {cpu:.1f} | 1.00 | 1.00 | |")
    for name, pairs in samples.items():
        wall, cpu = map(median, zip(*(ours for _, ours in pairs), strict=True))
        ratios = [median(ours[kind] / base[kind] for base, ours in pairs) for kind in (0, 1)]
        goal = cases[name][0]
        worst = max(ratios) if goal == "5×" else max(wall, cpu)
        verdict = f"{goal}: {'met' if worst <= 5 else 'missed'}" if goal else ""
        print(
            f"| {name} | {wall:.1f} | {cpu:.1f} | {ratios[0]:.2f} | {ratios[1]:.2f} | {verdict} |"
        )


if __name__ == "__main__":
    main()
