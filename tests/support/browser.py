"""Real JupyterLab or Notebook 7 on loopback, driven in Chromium.

    with Jupyter() as jupyter, chromium() as browser:
        notebook = jupyter.open(browser, ["1 + 1"])
        notebook.run(0)
        assert notebook.text(0) == "2"

Each server has a home of its own, and each notebook a project folder of its own. Cells are run
through the application's commands, so they need no keyboard focus. Playwright allows one
`chromium()` per thread at a time: give a fixture that holds one a scope of module, not session.
"""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from tests.support.needs import lacking, need_module, need_program

PATIENCE = 90
AXE = Path(__file__).parents[2] / "js" / "node_modules" / "axe-core" / "axe.min.js"

_NOTEBOOK = "window.jupyterapp.shell.currentWidget"
_SELECT = f"i => {{ const c = {_NOTEBOOK}.content; c.deselectAll(); c.activeCellIndex = i; }}"
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    # Otherwise cells that are off screen are not in the page.
    "notebook-extension/tracker": {"windowingMode": "none"},
}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def fetch(url, method="GET", headers=None):
    request = urllib.request.Request(url, headers=headers or {}, method=method)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=30) as response:
        return response.read()


def wait_until(condition, what="the condition"):
    """The condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def bare_environment(home):
    return {
        "HOME": str(home),
        "CLAUDE_CONFIG_DIR": str(home / ".claude"),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "LANG": "C.UTF-8",
        "USER": "ada",
    }


@contextlib.contextmanager
def serving(command, url, folder, environment):
    """Run a server until the block ends. It is ready when the URL answers."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )

        def is_up():
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"{command} did not start:\n{log.read()[-2000:]}")
            with contextlib.suppress(OSError):
                return fetch(url)

        try:
            wait_until(is_up, url)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextlib.contextmanager
def chromium():
    playwright = need_module("playwright.sync_api")
    program = need_program("chromium", "chromium-browser", "google-chrome")
    playwright.expect.set_options(timeout=PATIENCE * 1000 / 3)
    with (
        playwright.sync_playwright() as driver,
        contextlib.closing(driver.chromium.launch(executable_path=program)) as browser,
    ):
        yield browser


def new_page(browser, width=1200, height=900, **options):
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    page.set_default_timeout(PATIENCE * 1000)
    return page


def serious_violations(page, selector):
    """What axe rates serious or critical inside the elements that match."""
    if not AXE.exists():
        lacking("axe-core is not installed; run `npm ci` in js/")
    if not page.evaluate("!!window.axe"):
        page.evaluate(AXE.read_text(encoding="utf-8"))
    # JupyterLab's body has no height, from which axe concludes that no text is on screen.
    page.evaluate("document.body.style.minHeight = '100vh'")
    results = page.evaluate("s => axe.run(s, {resultTypes: ['violations']})", selector)
    assert "color-contrast" in [rule["id"] for rule in results["passes"]], "axe saw no text"
    found = results["violations"]
    return [
        (rule["id"], node["html"][:120], node["failureSummary"])
        for rule in found
        if rule["impact"] in ("serious", "critical")
        for node in rule["nodes"]
    ]


class Jupyter(contextlib.ExitStack):
    """One server, which serves both applications if both are installed."""

    def __init__(self, python=sys.executable):
        super().__init__()
        self._python = str(python)
        self._token = secrets.token_hex(16)

    def __enter__(self):
        need_module("jupyterlab")
        self.home = Path(tempfile.mkdtemp(prefix="nbtasks-jupyter-"))
        self.callback(shutil.rmtree, self.home, ignore_errors=True)
        self.root = self.home / "root"
        self.root.mkdir()
        for name, value in _SETTINGS.items():
            path = self.home / f".jupyter/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(value))
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [
            self._python, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1",
            f"--port={port}", "--ServerApp.port_retries=0",
            f"--IdentityProvider.token={self._token}",
            "--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly",
            "--JupyterNotebookApp.expose_app_in_browser=True",
        ]  # fmt: skip
        try:
            self.enter_context(
                serving(command, f"{self.url}/api", self.root, bare_environment(self.home))
            )
        except BaseException:
            self.close()
            raise
        return self

    def stop_kernels(self):
        headers = {"Authorization": f"token {self._token}"}
        for session in json.loads(fetch(f"{self.url}/api/sessions", headers=headers)):
            fetch(f"{self.url}/api/sessions/{session['id']}", "DELETE", headers)

    def open(self, browser, cells, app="lab", **page_options):
        """Open a new notebook of these code cells in "lab" or in "notebook"."""
        nbformat = need_module("nbformat")
        folder = Path(tempfile.mkdtemp(prefix="project-", dir=self.root))
        (folder / ".git").mkdir()
        content = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
        content.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(content, folder / "plan.ipynb")
        return self.open_file(browser, folder / "plan.ipynb", app, **page_options)

    def open_file(self, browser, path, app="lab", **page_options):
        """Open a notebook that lies under `root`."""
        if app == "notebook":
            need_module("notebook")
        page = new_page(browser, **page_options)
        page.on("dialog", lambda dialog: dialog.accept())
        route = f"lab/workspaces/{secrets.token_hex(3)}/tree" if app == "lab" else "notebooks"
        page.goto(
            f"{self.url}/{route}/{path.relative_to(self.root).as_posix()}?token={self._token}"
        )
        notebook = Notebook(page, path)
        notebook.wait_idle()
        return notebook


class Notebook:
    def __init__(self, page, path):
        self.page, self.path, self.folder = page, path, path.parent

    def command(self, name, arguments=None, wait=True):
        """Execute one of the application's commands, such as "notebook:run-all-cells"."""
        self.page.evaluate(
            "async ([name, args, wait]) => {"
            " const done = window.jupyterapp.commands.execute(name, args); if (wait) await done; }",
            [name, arguments or {}, wait],
        )

    def wait_idle(self):
        self.page.wait_for_function(
            "() => { const k = window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
            "?.kernel; return k?.status === 'idle' && k.connectionStatus === 'connected'; }"
        )

    def select(self, index):
        self.page.evaluate(_SELECT, index)

    def run(self, index, wait=True):
        """Run a cell. It does not raise if the cell does, nor wait for a widget to draw."""
        # In one step: the focus may still be in a panel, whose cell any move of it selects again.
        self.page.evaluate(
            f"async ([index, wait]) => {{ ({_SELECT})(index);"
            " const done = window.jupyterapp.commands.execute('notebook:run-cell');"
            " if (wait) await done; }",
            [index, wait],
        )

    def append(self, code):
        """Add a cell at the end. Returns its index."""
        return self.page.evaluate(
            f"source => {{ const shared = {_NOTEBOOK}.content.model.sharedModel;"
            " shared.addCell({cell_type: 'code', source, metadata: {trusted: true}});"
            " return shared.cells.length - 1; }",
            code,
        )

    def add(self, code, wait=True):
        """Append a cell and run it. Returns its index."""
        index = self.append(code)
        self.run(index, wait)
        return index

    def value(self, code):
        """What a new cell with this code prints or returns, as text. An error fails the test."""
        outputs = self.outputs(self.add(code))
        assert not [output for output in outputs if output["output_type"] == "error"], outputs
        texts = (output.get("text") or output["data"]["text/plain"] for output in outputs)
        return "".join(texts).strip()

    def run_all(self, wait=True):
        self.command("notebook:run-all-cells", wait=wait)

    def interrupt(self):
        self.page.evaluate(f"() => {_NOTEBOOK}.sessionContext.session.kernel.interrupt()")

    def restart(self):
        self.page.evaluate(f"() => {_NOTEBOOK}.sessionContext.restartKernel()")
        self.wait_idle()

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def outputs(self, index):
        """A cell's outputs as they would be saved."""
        return self.page.evaluate(
            f"i => {_NOTEBOOK}.content.model.cells.get(i).outputs.toJSON()", index
        )

    def text(self, index):
        """A cell's outputs as they are shown."""
        shown = self.cell(index).locator(".jp-OutputArea-output")
        return "\n".join(shown.all_inner_texts()).strip()

    def save(self):
        self.command("docmanager:save")
        return need_module("nbformat").read(self.path, 4)

    def reload(self):
        self.page.reload()
        self.wait_idle()

    def use_theme(self, name):
        """Switch to "Light" or "Dark". The server remembers it."""
        self.command("apputils:change-theme", {"theme": f"JupyterLab {name}"})
        self.page.locator(f"body[data-jp-theme-name='JupyterLab {name}']").wait_for(
            state="attached"
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def close(self):
        self.page.close()
