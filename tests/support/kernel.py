"""A real kernel, driven over its sockets.

with Kernel(folder) as kernel:
    assert kernel.run("1 + 1").value == "2"
"""

import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass, field

from tests.support.needs import need_module

PATIENCE = 90


@dataclass
class Ran:
    """What came of one cell. `status` is ok, error or aborted."""

    status: str = ""
    error: str | None = None
    stdout: str = ""
    stderr: str = ""
    value: str | None = None
    displays: list = field(default_factory=list)
    tracebacks: list = field(default_factory=list)
    pages: list = field(default_factory=list)


def without_colours(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


class Kernel:
    def __init__(self, folder):
        self.folder = folder

    def __enter__(self):
        manager = need_module("jupyter_client.manager")
        spec = need_module("jupyter_client.kernelspec")
        self._manager = manager.KernelManager()
        # Not by name, since an installed kernel of that name may be another Python.
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self._manager._kernel_spec = spec.KernelSpec(argv=argv, language="python")
        self._manager.start_kernel(cwd=str(self.folder), stderr=subprocess.DEVNULL)
        self._connect()
        return self

    def __exit__(self, *_):
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)

    def _connect(self):
        self._client = self._manager.client()
        self._client.start_channels()
        self._client.wait_for_ready(PATIENCE)

    def restart(self):
        self._client.stop_channels()
        self._manager.restart_kernel()
        self._connect()

    def kill(self):
        """End it with no chance to clean up, and start another."""
        process = self._manager.provisioner.process
        os.kill(process.pid, signal.SIGKILL)
        process.wait()
        self._client.stop_channels()
        self._manager.restart_kernel(now=True)
        self._connect()

    def interrupt(self):
        self._manager.interrupt_kernel()

    def send(self, code, stop_on_error=False):
        """Queue a cell. `collect` waits for it."""
        return self._client.execute(code, allow_stdin=False, stop_on_error=stop_on_error)

    def wait_for_print(self, text):
        """Wait until the running cell prints this. What it has printed so far is used up."""
        while text not in self._client.get_iopub_msg(timeout=PATIENCE)["content"].get("text", ""):
            pass

    def collect(self, request):
        ran = Ran()
        for message in self._answers(self._client.get_iopub_msg, request):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                setattr(ran, content["name"], getattr(ran, content["name"]) + content["text"])
            elif kind == "execute_result":
                ran.value = content["data"].get("text/plain")
            elif kind == "display_data":
                ran.displays.append(content["data"])
            elif kind == "error":
                ran.tracebacks.append(without_colours("\n".join(content["traceback"])))
            elif kind == "status" and content["execution_state"] == "idle":
                break
        reply = self._reply(request)
        ran.status, ran.error = reply["status"], reply.get("ename")
        pages = (item for item in reply.get("payload", ()) if item["source"] == "page")
        ran.pages = [without_colours(page["data"]["text/plain"]) for page in pages]
        return ran

    def attempt(self, code):
        return self.collect(self.send(code))

    def run(self, code):
        """Run a cell that must succeed."""
        ran = self.attempt(code)
        assert ran.status == "ok", ran
        return ran

    def run_all(self, *cells):
        """Queue every cell at once, as Run All does."""
        gate = self.folder / "all-queued"
        wait = f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.01)"
        requests = [self.send(cell, stop_on_error=True) for cell in (wait, *cells)]
        gate.touch()
        outcomes = [self.collect(request) for request in requests][1:]
        gate.unlink()
        while self.attempt("pass").status == "aborted":  # The kernel goes on refusing for a while.
            pass
        return outcomes

    def complete(self, line):
        """The lines that Tab offers."""
        reply = self._reply(self._client.complete(line))
        return [line[: reply["cursor_start"]] + match for match in reply["matches"]]

    def is_complete(self, code):
        return self._reply(self._client.is_complete(code))["status"]

    def _reply(self, request):
        return next(self._answers(self._client.get_shell_msg, request))["content"]

    @staticmethod
    def _answers(receive, request):
        while True:
            message = receive(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") == request:
                yield message
