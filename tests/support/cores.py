"""A pytest plug-in: each of several workers keeps to its own cores, or their threads would stall.

It must run before any conftest. OpenMP counts the cores once, when llama.cpp or torch loads it,
and two of its threads on one core spend nearly all their time waiting for each other.
"""

import os

if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    cores = sorted(os.sched_getaffinity(0))
    own = cores[int(worker.removeprefix("gw")) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])]
    os.sched_setaffinity(0, own or cores)
