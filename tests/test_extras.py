import shlex
import tomllib
from pathlib import Path

from nbtasks.core.extras import EXTRAS, install_command


def test_the_install_commands_ask_for_what_the_project_declares():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    asked = {extra: shlex.split(install_command(extra))[2:] for extra in EXTRAS}
    assert asked == project["project"]["optional-dependencies"]
