"""Times PyTorch on the CPU, as kernel_bench times doppio: the best of repeated calls on the same tensors."""

import ctypes
import math
import time

import torch
from draw import Workload
from spellings import Spelling, check, make_inputs, reference, spellings
from torch import Tensor

Times = dict[str, dict[str, float]]  # by workload and peer, in microseconds


def keep_freed_memory() -> None:
    """Or PyTorch would pay for fresh pages on every large call, which doppio's outputs do not."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, -1)


def microseconds(spelling: Spelling, inputs: list[Tensor], to_beat: float) -> float:
    best, calls, deadline = math.inf, 0, time.perf_counter() + 0.05
    while calls < 4 or time.perf_counter() < deadline:
        start = time.perf_counter()
        spelling(*inputs)
        best, calls = min(best, (time.perf_counter() - start) * 1e6), calls + 1
        if best > 1e5 and best > (4 if calls == 1 else 1.5) * to_beat:
            break
    return best


def best_time(workload: Workload) -> float:
    inputs = make_inputs(workload, "cpu")
    ways = spellings(workload)
    ways.pop("cudnn", None)
    times: dict[str, float] = {}
    for name in reversed(ways):  # the likelier winners first
        try:
            times[name] = microseconds(ways[name], inputs, min(times.values(), default=math.inf))
        except RuntimeError:  # no kernel for this type
            continue
    expected = reference(workload, inputs)
    for name in sorted(times, key=times.__getitem__):
        try:
            check(ways[name], inputs, expected)
        except ValueError:
            continue
        return times[name]
    return min(times.values())  # none is accurate, as with some long sums


def time_peers(workloads: list[Workload], threads: int) -> Times:
    keep_freed_memory()
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    return {workload["id"]: {"eager": best_time(workload)} for workload in workloads}
