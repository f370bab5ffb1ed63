import subprocess
import sys

from gclsim_core.ranks.status import user_line

LOOKING_DURING_COLLECTIONS = """
import gc, sys, threading, time
import replicas

def let_other_threads_run(phase, info):
    if sys._getframe(1).f_code.co_name == "user_line":
        time.sleep(0.01)

def step(comm):
    if comm.rank == 0:
        gc.callbacks.append(let_other_threads_run)
        gc.set_threshold(1)
        until = time.monotonic() + 0.6
        while time.monotonic() < until:
            threading.Thread().start()
            time.sleep(0.001)
        gc.callbacks.clear()
    comm.barrier()

with replicas.launch(replicas=8, backend="local") as cluster:
    cluster.run(step)
"""


def test_the_users_line_is_the_innermost_that_is_not_a_librarys():
    library = {"__name__": "replicas.comm", "sys": sys}
    line, number = user_line(eval("sys._getframe()", library)), sys._getframe().f_lineno
    assert line == f"test_status.py:{number}"


def test_finding_a_waiting_ranks_line_cannot_deadlock_with_the_garbage_collector():
    """Python 3.11 may collect garbage while it holds the lock that starting a thread needs."""
    assert subprocess.run([sys.executable, "-c", LOOKING_DURING_COLLECTIONS], timeout=30).returncode == 0
