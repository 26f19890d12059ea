"""What can be tried of Windows on Linux. Opt in as tests/support/wine.py says."""

import json
import os
import subprocess

import pytest

from nbtasks.claude_code.install import quote_for_windows
from tests.support import wine
from tests.support.needs import need_program

pytestmark = [
    pytest.mark.wine,
    pytest.mark.skipif(
        not os.environ.get(wine.VARIABLE), reason=f"{wine.VARIABLE} names no Windows Python"
    ),
]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "arguments",
    [
        ["tests/windows/test_smoke.py"],
        ["tests/board/test_file_edits.py", "-k", "races_a_write or real_editor"],
        ["tests/agents/test_delegate.py", "-k", "own_list or stops_a_persons"],
    ],
    ids=["smoke", "editor", "delegate"],
)
def test_under_wine(arguments):
    need_program("wine")
    assert wine.run_pytest(*arguments) == 0


@pytest.mark.parametrize(
    "folder", ["plain", "Program Files", "Jo O'Neil", "O’Neil “x”", "$env (1)", "张伟 a&b;c,@{}#`"]
)
@pytest.mark.parametrize("shell", ["pwsh", "bash"])
def test_both_shells_of_claude_code_run_the_hooks_command(tmp_path, shell, folder):
    (program := tmp_path / folder / "python").parent.mkdir()
    program.write_text('#!/bin/sh\necho "$@"; cat\n')
    program.chmod(0o755)
    line = f"{quote_for_windows(str(program))} -P -m nbtasks hook --keep-going"
    offline = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    payload = json.dumps({"prompt": "修复"}, ensure_ascii=False)
    printed = subprocess.check_output(
        [need_program(shell), "-c", line], input=payload, text=True, env=os.environ | offline
    )
    assert printed.splitlines() == ["-P -m nbtasks hook --keep-going", payload]
