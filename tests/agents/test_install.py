import json
import os
import re
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from nbtasks import Board
from nbtasks.cli.main import main
from nbtasks.commands.install import SKILL
from tests.support.browser import bare_environment, wait_until
from tests.support.hooks import Session, context_in, statuses

TASK_TOOLS = "CLAUDE_CODE_ENABLE_TODO_TOOLS"
THEIRS = {
    "permissions": {"allow": ["Bash(ls:*)"]},
    "env": {"API_KEY": "sk-secret", "NAME": "价格"},
    "hooks": {
        "PostToolUse": [{"matcher": "Edit", "hooks": [{"type": "command", "command": "lint"}]}],
        "Stop": [{"hooks": [{"type": "command", "command": "echo nbtasks hook is handy"}]}],
    },
}


@pytest.fixture
def run(capsys):
    def run(*arguments, code=0):
        assert main(list(arguments)) == code
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def path(project):
    (project / ".claude").mkdir()
    return project / ".claude" / "settings.local.json"


def hook_for(path, event):
    [group] = json.loads(path.read_bytes())["hooks"][event]
    return group.get("matcher"), group["hooks"][0]["command"]


def test_it_adds_the_setting_and_only_events_that_every_supported_client_knows(run, path, home):
    shown = run("install", "claude-code")
    settings = json.loads(path.read_bytes())
    assert settings["env"] == {TASK_TOOLS: "1"}
    events = {"SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "SessionEnd"}
    events |= {"PostToolUseFailure", "PermissionRequest", "Stop", "Notification"}
    assert settings["hooks"].keys() == events
    assert f"Changed {path}:\n+ env: {TASK_TOOLS}=1\n+ SessionStart: " in shown
    for tool in ("TaskCreate", "Agent", "TaskStop", "Bash", "mcp__db__TaskCreate"):
        for event in ("PreToolUse", "PostToolUse"):
            assert sum(bool(re.search(g["matcher"], tool)) for g in settings["hooks"][event]) == 1
    assert list(home.iterdir()) == []


def test_the_command_needs_no_path_and_ignores_the_projects_modules(run, path, project, home):
    run("install", "claude-code")
    Board().add("Copy the orders")
    (project / "json.py").write_text("raise SystemExit(2)")
    payload = {"session_id": "s", "cwd": str(project), "hook_event_name": "SessionStart"}
    answer = subprocess.check_output(
        hook_for(path, "SessionStart")[1],
        shell=True,
        input=json.dumps(payload).encode(),
        env={"HOME": str(home), "PATH": "/nowhere"},
    )
    assert "Copy the orders" in context_in(answer)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(THEIRS, indent=2, ensure_ascii=False) + "\n",
        json.dumps(THEIRS, indent="\t", ensure_ascii=False),
        "\ufeff" + json.dumps(THEIRS, indent=4, ensure_ascii=False).replace("\n", "\r\n") + "\r\n",
    ],
    ids=["plain", "tabs", "windows"],
)
def test_everything_else_is_kept_and_uninstall_restores_each_byte(run, path, text):
    path.write_bytes(text.encode())
    path.chmod(0o640)
    assert "sk-secret" not in run("install", "claude-code")
    installed = path.read_bytes()
    settings = json.loads(installed)
    assert settings["permissions"] == THEIRS["permissions"]
    assert settings["hooks"]["PostToolUse"][0] == THEIRS["hooks"]["PostToolUse"][0]
    assert run("install", "claude-code") == f"Already installed in {path}.\n"
    assert path.read_bytes() == installed
    assert f"- env: {TASK_TOOLS}=1" in run("uninstall", "claude-code")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (text.encode(), 0o640)
    assert run("uninstall", "claude-code") == f"Not installed in {path}.\n"


def test_a_dry_run_or_an_undone_install_leaves_nothing(run, project):
    assert "Would change" in run("install", "claude-code", "--dry-run")
    assert os.listdir(project) == [".git"]
    run("install", "claude-code")
    run("uninstall", "claude-code")
    assert os.listdir(project) == [".git"]


@pytest.mark.parametrize("value", ["1", "0"])
def test_the_users_own_choice_of_task_tools_stays(run, path, value):
    path.write_text(json.dumps({"env": {TASK_TOOLS: value}}))
    assert ("get no task tools" in run("install", "claude-code")) == (value == "0")
    run("install", "claude-code", "--all-tools")
    run("uninstall", "claude-code")
    assert json.loads(path.read_text()) == {"env": {TASK_TOOLS: value}}


def test_installing_again_replaces_another_environments_hooks(run, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "/old env/it's/python")
        run("install", "claude-code")
    assert "runs /old env/it's/python, which is gone" in run("doctor", code=1)
    run("install", "claude-code", "--all-tools")
    assert hook_for(path, "PreToolUse") == ("", f"{sys.executable} -P -m nbtasks hook --all-tools")
    assert re.search(r"ok +hooks +Installed", run("doctor"))


def test_the_users_settings_are_changed_through_their_link(run, home, project):
    (home / ".claude").mkdir()
    (home / "dotfile.json").write_text("")
    (home / ".claude" / "settings.json").symlink_to(home / "dotfile.json")
    run("install", "claude-code", "--user")
    assert "SessionStart" in (home / "dotfile.json").read_text()
    run("uninstall", "claude-code", "--user")
    assert json.loads((home / ".claude" / "settings.json").read_text()) == {}
    assert os.listdir(project) == [".git"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"env": {},\n}', "not valid JSON (line 3"),
        (b"// mine\n{}", "not valid JSON (line 1"),
        (b"[]", "does not hold a JSON object"),
        (b'{"hooks": []}', '"hooks" that is not an object'),
        (b'{"hooks": {"Stop": {}}}', "'Stop' hooks that are not an array"),
        (b'{"env": {}, "env": {}}', "'env' twice"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_refused_and_left(run, path, content, cause):
    path.write_bytes(content)
    for command in (["install", "claude-code"], ["uninstall", "claude-code"], ["doctor"]):
        assert cause in run(*command, code=1)
    assert path.read_bytes() == content


def test_doctor_says_what_is_off_and_creates_nothing(run, project):
    checks = {check["subject"]: check for check in json.loads(run("doctor", "--json"))}
    assert checks["board"]["detail"] == f"{project}: no tasks yet"
    assert checks["hooks"]["state"] == "off"
    assert os.listdir(project) == [".git"]


def test_doctor_finds_hooks_that_are_switched_off(run, path):
    run("install", "claude-code")
    path.with_name("settings.json").write_text('{"disableAllHooks": true}')
    assert "disableAllHooks is set" in run("doctor", code=1)


def test_the_skill_is_installed_and_an_edited_one_is_kept(run, project):
    skill = project / ".claude" / "skills" / "nbtasks" / "SKILL.md"
    run("install", "skill")
    assert skill.read_text().startswith("---\nname: nbtasks\ndescription: ")
    run("uninstall", "skill")
    assert os.listdir(project) == [".git"]
    run("install", "skill", "--folder", ".claude/skills")
    skill.write_text("My own")
    assert "differs" in run("install", "skill", code=1)
    assert "differs" in run("uninstall", "skill", code=1)
    assert skill.read_text() == "My own"


def test_the_skill_of_release_1_0_is_replaced_or_removed(run, project):
    released = (Path(__file__).parents[1] / "fixtures" / "skill-v1.md").read_bytes()
    skill = project / ".claude" / "skills" / "nbtasks" / "SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_bytes(released)
    run("install", "skill")
    assert skill.read_bytes() == SKILL.read_bytes()
    skill.write_bytes(released)
    run("uninstall", "skill")
    assert not skill.exists()


def test_the_skills_commands_do_what_it_says(project, home):
    script = "".join(re.findall(r"```sh\n(.*?)```", SKILL.read_text(), re.S))
    subprocess.run(["sh", "-ec", script], check=True, env=bare_environment(home))
    wanted = [
        ("Download the 2024 prices", "completed"),
        ("Fit the model", "failed"),
        ("Count the rows", "completed"),
    ]
    wait_until(lambda: statuses(project) == wanted)
    assert Session(project).prompt() == ""  # None of it is news of a person's changes.


@pytest.mark.parametrize(
    ("command", "module", "line"),
    [
        ("mcp", "mcp", 'pip install "mcp>=1.21.1"'),
        ("serve", "starlette", 'pip install "starlette>=0.40" "uvicorn>=0.31.1"'),
    ],
)
def test_a_missing_extra_gives_the_line_that_installs_it(command, module, line):
    script = (
        f"import sys; sys.modules[{module!r}] = None;"
        f"from nbtasks.cli.main import main; sys.exit(main([{command!r}]))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert line in done.stderr
