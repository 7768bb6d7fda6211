"""Starting and stopping Ray."""

import subprocess
import sys

COLLECTING_THREAD = """
import threading
import time

from sortsweep.engine import cluster


def make_garbage(references):
    # Leave Ray's references in cycles, one at a time, and allocate enough to have Python collect each cycle.
    while references:
        cycle = [references.pop()]
        cycle.append(cycle)
        del cycle
        [[] for _ in range(2000)]
        time.sleep(0.001)


with cluster.connect(None):
    import ray

    references = [ray.put(number) for number in range(1500)]
    thread = threading.Thread(target=make_garbage, args=(references,))
    thread.start()
thread.join()
print("Ray has shut down")
"""


def test_another_thread_may_collect_garbage_while_ray_shuts_down():
    """The thread that draws the report does so, and Tune leaves Ray's references in cycles."""
    result = subprocess.run([sys.executable, "-c", COLLECTING_THREAD], capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout) == (0, "Ray has shut down\n"), result.stderr
