"""Install what a command needs into .venv, then run it. Needs only Python 3.11 or newer.

python run.py tour [JUPYTERLAB OPTIONS]   open the tour in JupyterLab
python run.py test [PYTEST OPTIONS]       run the tests
python run.py test -m "not slow"          only the quick ones
python run.py dev                         also install the linters and the agent frameworks
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(PROGRAMS / "python")
LOCK = ROOT / "requirements.lock"
# For each command: the project's extras, and a dependency group.
NEEDS = {
    "tour": ("lab", None),
    "test": ("lab,mcp,notify,postgres,server", "test"),
    "dev": ("lab,mcp,notify,postgres,server", "dev"),
}


def packages_of(group):
    import tomllib

    groups = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["dependency-groups"]
    for item in groups.get(group, ()):
        yield from [item] if isinstance(item, str) else packages_of(item["include-group"])


def install(command):
    extras, group = NEEDS[command]
    inputs = LOCK.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    stamp, digest = ENVIRONMENT / f"{command}.installed", hashlib.sha256(inputs).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing into {ENVIRONMENT}. The first time takes a few minutes.", flush=True)
    is_usable = any(PROGRAMS.glob("pip*"))
    if not is_usable and subprocess.call([sys.executable, "-m", "venv", ENVIRONMENT]):
        sys.exit("Cannot make a virtual environment. On Debian or Ubuntu, install python3-venv.")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "-c", LOCK, "-e", f".[{extras}]", *packages_of(group)], cwd=ROOT):
        sys.exit("The install failed, for the reason above. Mend that and run this again.")
    stamp.write_text(digest)


def arguments_for(command):
    if command == "test":
        return ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    # Terminals open in the root folder, and must find the tour's board there.
    root = f"--ServerApp.root_dir={ROOT / 'notebooks'}"
    return ["jupyterlab", root, "--LabApp.default_url=/lab/tree/tour.ipynb", *as_root]


def main():
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"nbtasks needs Python 3.11 or newer; this is {sys.version.split()[0]}.")
    command, *options = sys.argv[1:] or [""]
    if command not in NEEDS:
        sys.exit(__doc__)
    install(command)
    if command == "dev":
        return
    os.chdir(ROOT)
    os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    arguments = [PYTHON, "-m", *arguments_for(command), *options]
    if os.name == "nt":  # There exec returns to the shell at once.
        sys.exit(subprocess.call(arguments))
    os.execv(PYTHON, arguments)


if __name__ == "__main__":
    main()
