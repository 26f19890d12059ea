"""A `claude` of our own. It follows a script, fires the hooks of its settings, and prints a stream.

The script is the JSON file that STAND_IN names: for each task's subject, a list of steps.
"""

import json
import os
import re
import subprocess
import sys
import time
import uuid
from pathlib import Path


def option(flag):
    return sys.argv[sys.argv.index(flag) + 1] if flag in sys.argv else None


SESSION = option("--resume") or str(uuid.uuid4())
STARTED_IN = Path.cwd()


def emit(kind, **fields):
    print(json.dumps({"type": kind, "session_id": SESSION, **fields}), flush=True)


def settings():
    paths = [STARTED_IN / ".claude/settings.local.json"]
    paths += [Path(sys.argv[at + 1]) for at, word in enumerate(sys.argv) if word == "--settings"]
    return [json.loads(path.read_text()) for path in paths if path.exists()]


def fire(event, **fields):
    """What the hooks answered, as one object."""
    payload = {"session_id": SESSION, "cwd": os.getcwd(), "hook_event_name": event, **fields}
    if transcript := os.environ.get("STAND_IN_TRANSCRIPT"):
        payload["transcript_path"] = transcript
    answer = {}
    if os.environ.get("STAND_IN_WITHOUT_HOOKS"):
        return answer
    for group in (g for found in settings() for g in found.get("hooks", {}).get(event, ())):
        if re.search(group.get("matcher", ""), fields.get("tool_name", "")):
            for hook in group["hooks"]:
                printed = subprocess.check_output(
                    hook["command"],
                    shell=True,
                    input=json.dumps(payload).encode(),
                    env={**os.environ, "CLAUDE_PROJECT_DIR": os.getcwd()},
                )
                answer |= json.loads(printed or "{}")
    return answer


def use(name, given, response):
    """Whether the turn goes on. Like an older client, it does after a refusal."""
    call = {"tool_name": name, "tool_input": given, "tool_use_id": f"toolu_{uuid.uuid4().hex}"}
    emit("assistant", message={"content": [{"type": "tool_use", "name": name, "input": given}]})
    if fire("PreToolUse", **call).get("hookSpecificOutput", {}).get("permissionDecision"):
        return True
    return fire("PostToolUse", **call, tool_response=response).get("continue", True)


def enter_worktree(name):
    top = subprocess.check_output(["git", "rev-parse", "--show-toplevel"], text=True).strip()
    folder = Path(top, ".claude", "worktrees", name)
    if not folder.exists():
        add = ["worktree", "add", "-qff", "--lock", "-B", f"worktree-{name}", folder]
        subprocess.run(["git", *add], check=True)
    os.chdir(folder)


def main():
    if "--version" in sys.argv:
        return print("2.1.45 (Claude Code)")
    prompt, script = sys.stdin.read(), Path(os.environ["STAND_IN"])
    subject, steps = next(
        item for item in json.loads(script.read_text()).items() if item[0] in prompt.split("\n")[0]
    )
    seen = {"arguments": sys.argv[1:], "prompt": prompt, "settings": settings(), "pid": os.getpid()}
    with open(script.with_name("runs"), "a") as runs:
        runs.write(json.dumps({"subject": subject, **seen}) + "\n")
    history = script.with_name(f"{SESSION}.session")
    if option("--resume") and not history.exists():
        emit("result", subtype="error_during_execution", errors=["No conversation found"])
        return 1
    history.touch()
    if name := option("--worktree"):
        enter_worktree(name)
    emit("system", subtype="init", cwd=os.getcwd())
    fire("SessionStart", source="startup")
    fire("UserPromptSubmit", prompt=prompt)
    result, code = {"subtype": "success", "is_error": False, "result": ""}, 0
    for step, *values in steps:
        if step == "say":
            result["result"] = values[0]
            content = [{"type": "text", "text": values[0]}]
            emit("assistant", message={"content": content}, error=(*values, None)[1])
        elif step == "use" and not use(*values):
            break
        elif step == "touch":
            Path(values[0]).touch()
        elif step == "python":
            exec(values[0], globals())
        elif step == "await":
            deadline = time.monotonic() + 60
            while not Path(values[0]).exists() and time.monotonic() < deadline:
                time.sleep(0.02)
        elif step == "end":
            code = values[0]
            result |= values[1]
        elif step == "crash":
            return values[0]
    fire("SessionEnd", reason="other")
    emit("result", **result)
    return code


if __name__ == "__main__":
    sys.exit(main())
