"""Run pytest in a Windows Python under wine: `python -m tests.support.wine ARGUMENTS`.

To install that Python on Debian 12, and run the tests that need it:

    apt install --no-install-recommends wine wine64 binutils-mingw-w64-x86-64
    export NBTASKS_TEST_WINE=$HOME/windows-python
    micromamba create -p $NBTASKS_TEST_WINE --platform win-64 -c conda-forge python=3.12
    rm -r $NBTASKS_TEST_WINE/lib    # wine would take it for Lib
    uv pip install --target $NBTASKS_TEST_WINE/Lib/site-packages --python-platform windows \\
      --python-version 3.12 -r pyproject.toml --group core-test -c requirements.lock
    micromamba create -p $HOME/powershell -c conda-forge powershell
    export DOTNET_ROOT=$HOME/powershell/lib/dotnet PATH=$PATH:$HOME/powershell/bin
    pytest -m wine tests/windows

Other tests run there too, but for those that need `fork`, signals, `sh`, file modes or links.
"""

import os
import subprocess
import sys
from pathlib import Path, PureWindowsPath

from tests.support.needs import DATA_VARIABLE

VARIABLE = "NBTASKS_TEST_WINE"
ROOT = Path(__file__).parents[2]

# Wine 8 lacks what these two call, and Python does without them.
_HIDE = 'import sys, _winapi; sys.modules["_wmi"] = None; del _winapi.CopyFile2'
_NOT_HERE = "not (browser or postgres or frameworks or real_client or dask or wine)"


def _in_wine(path):
    return str(PureWindowsPath("Z:", path))


def _add_random_bytes(folder):
    """Wine 8 lacks the library from which pydantic takes random bytes. This one only forwards."""
    (exports := folder / "random.def").write_text("EXPORTS ProcessPrng=advapi32.SystemFunction036")
    link = ["x86_64-w64-mingw32-ld", "--shared", "--entry", "0"]
    subprocess.run([*link, "-o", folder / "bcryptprimitives.dll", exports], check=True)


def run_pytest(*arguments):
    """Its exit code. What it prints is printed."""
    folder = Path(os.environ[VARIABLE]).resolve()
    (folder / "Lib/site-packages/wine.pth").write_text(f"{_HIDE}\n{_in_wine(ROOT / 'src')}\n")
    environment = {
        **os.environ,
        "LC_ALL": "C.UTF-8",  # For file names. The code page is 1252 all the same.
        "WINEPREFIX": str(folder / "wine"),
        "WINEPATH": f"{_in_wine(folder)};{_in_wine(folder / 'Library/bin')}",
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe,mscoree,mshtml=d",
    }
    if data := os.environ.get(DATA_VARIABLE):
        environment[DATA_VARIABLE] = _in_wine(data)
    if not (folder / "wine").exists():
        _add_random_bytes(folder)
        subprocess.run(["wine", "winecfg", "-v", "win10"], env=environment, check=True)
    # The tests read their files as UTF-8. The programs that they start keep the code page.
    command = ["wine", folder / "python.exe", "-X", "utf8", "-m", "pytest", "-m", _NOT_HERE]
    command += ["-p", "no:cacheprovider", *arguments]
    # Under wine, Python cannot start with a file as its output.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **streams) as process:
        for line in process.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
    return process.returncode


if __name__ == "__main__":
    sys.exit(run_pytest(*sys.argv[1:]))
