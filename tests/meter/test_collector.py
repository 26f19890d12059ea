"""Supervision beside Python's cycle collector, which can run Python code at any moment."""

import pytest

from tests.support.processes import run_python

pytestmark = pytest.mark.slow

BESIDE_NEW_THREADS = """
import gc, threading
from concurrent.futures import ThreadPoolExecutor
from nbtasks.board.claims import Caller
from nbtasks.meter.scope import current_scope

def start_threads():
    while not is_over.is_set():
        threading.Thread(target=int).start()

def let_others_run(phase, info):
    if threading.current_thread().name.startswith("Looking"):
        time.sleep(0.0001)

def look(caller):
    kept = []  # So that a collection comes at each of the allocations in turn.
    for count in range(100):
        kept += [[] for _ in range(count % 7)]
        if sys.argv[1] == "request":
            current_scope().admit("m", lambda: True).release()
        else:
            getattr(caller, sys.argv[1])()

is_over = threading.Event()
with Board(":memory:").track("Ask"), ThreadPoolExecutor(1, "Looking") as pool:
    gc.callbacks.append(let_others_run)
    gc.set_threshold(3, 10**6, 10**6)
    threading.Thread(target=start_threads).start()
    try:
        pool.submit(look, Caller()).result()
    finally:
        is_over.set()
print(gc.isenabled())
"""

INTERRUPTED = """
import gc, signal
import nbtasks.meter.exchange

kept = [[] for _ in range(3_000_000)]
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.005)
    gc.collect()
    time.sleep(1)
except KeyboardInterrupt:
    print("stopped")
"""


@pytest.mark.parametrize("what", ["request", "works_elsewhere", "waits_for_a_thread"])
def test_a_collection_while_we_look_at_other_threads_freezes_nothing(what):
    assert run_python(BESIDE_NEW_THREADS, what, timeout=60) == "True"


def test_an_interrupt_during_a_collection_is_not_lost():
    assert run_python(INTERRUPTED, timeout=60) == "stopped"
