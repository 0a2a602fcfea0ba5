"""Median times of Flash's kernel and of Python callables."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import asdict

from .shapes import Shape

Run = Callable[[], object]

# Under OMP_PROC_BIND, importing a peer binds this thread to one core, which a child would inherit.
CORES = os.sched_getaffinity(0)


def median_ms(run: Run, runs: int) -> float:
    run()
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        run()
        times.append(1000 * (time.perf_counter() - start))
    time.sleep(0.25)  # Idle threads spin for a while, which would slow whoever is timed next.
    return statistics.median(times)


def flash_ms(timer: str, shape: Shape, runs: int) -> float:
    fields = asdict(shape) | {"runs": runs, "lengths": ",".join(map(str, shape.lengths))}
    words = [f"{name}={int(x) if isinstance(x, bool) else x}" for name, x in fields.items()]
    bound = os.sched_getaffinity(0)
    os.sched_setaffinity(0, CORES)
    done = subprocess.run([timer, *words], capture_output=True, text=True, check=False)
    os.sched_setaffinity(0, bound)
    if done.returncode != 0:
        raise ValueError(done.stderr.strip() or f"{timer} ended with status {done.returncode}")
    return float(done.stdout)
