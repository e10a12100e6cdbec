"""Times PyTorch eager, torch.compile and XLA on the GPU, by the method in docs/performance.md."""

import math
import multiprocessing
import os
import time
from collections import deque
from multiprocessing.connection import Connection
from typing import Any

import torch
from draw import Workload
from spellings import COMPILED, EPSILON, Spelling, Spellings, check, make_inputs, reference, spellings
from torch import Tensor

Times = dict[str, dict[str, float]]  # by workload and peer, in microseconds

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def replay_microseconds(spelling: Spelling, sets: list[list[Tensor]]) -> float:
    graph, evictor = torch.cuda.CUDAGraph(), torch.ones(1 << 27, device="cuda")
    torch.cuda.synchronize()
    graph.capture_begin()
    try:
        outputs = [spelling(*inputs) for inputs in sets]
    finally:
        graph.capture_end()
    times = []
    for _ in range(15):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        for _ in range(2):
            evictor.sum()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / len(outputs))
    return min(times)


def best_time(workload: Workload, ways: Spellings) -> float:
    sets = [make_inputs(workload, "cuda") for _ in range(min(64, max(4, round(4e9 / workload["bytes"]))))]
    expected = reference(workload, sets[0])
    best = math.inf
    for spelling in ways.values():
        try:
            check(spelling, sets[0], expected)
            best = min(best, replay_microseconds(spelling, sets))
        except (RuntimeError, ValueError):  # no such kernel, or a wrong result
            continue
    del sets, expected
    torch.cuda.empty_cache()
    return best


def set_up() -> None:
    torch.set_grad_enabled(False)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default one cannot be captured


def compile_then_time(
    pipe: Connection, workloads: list[Workload], options: dict[str, bool], gpu: Any
) -> None:
    """Workers compile side by side, but tune and time one at a time."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    set_up()
    torch.set_num_threads(1)
    torch._dynamo.config.recompile_limit = 256
    unlocked = CachingAutotuner.bench

    def locked(*args: Any, **kwargs: Any) -> Any:
        with gpu:
            result = unlocked(*args, **kwargs)
            torch.cuda.synchronize()
            return result

    CachingAutotuner.bench = locked
    compiled: list[Spellings] = []
    for workload in workloads:
        compiled.append({})
        for name, spelling in spellings(workload).items():
            if name in COMPILED:
                compiled[-1][name] = torch.compile(spelling, dynamic=False, fullgraph=True, options=options)
                compiled[-1][name](*make_inputs(workload, "cuda"))
        torch.cuda.empty_cache()
    pipe.send(None)
    pipe.recv()
    pipe.send({each["id"]: best_time(each, ways) for each, ways in zip(workloads, compiled, strict=True)})
    pipe.recv()  # a process that exits disturbs the next one's timings


def compiled_times(workloads: list[Workload], options: dict[str, bool]) -> dict[str, float]:
    context = multiprocessing.get_context("spawn")
    workers, gpu, pipes = min(len(workloads), os.cpu_count() or 1), context.RLock(), []
    for worker in range(workers):
        ours, theirs = context.Pipe()
        context.Process(
            target=compile_then_time, args=(theirs, workloads[worker::workers], options, gpu)
        ).start()
        theirs.close()
        pipes.append(ours)
    for pipe in pipes:
        pipe.recv()
    times: dict[str, float] = {}
    for pipe in pipes:
        pipe.send(None)
        times |= pipe.recv()
    for pipe in pipes:
        pipe.send(None)
    return times


def xla_spelling(workload: Workload) -> Spelling:
    import jax
    import jax.numpy as jnp

    op, args, shape = workload["op"], workload["args"], workload["inputs"][0][2]
    last, batch, groups = args.get("order") == "NHWC", shape[0], args.get("group", 1)
    # Statistics reduce `axes` of `view`, and the gradients of parameters reduce `over`.
    view, axes = shape, tuple(args.get("axes", (0, 1, 2) if last else (0, 2, 3)))
    over = axes
    if op.startswith("LayerNorm"):
        axes, over = tuple(range(args["axis"], len(shape))), tuple(range(args["axis"]))
    elif "group" in args and last:
        view, axes, over = [batch, math.prod(shape[1:3]), groups, shape[3] // groups], (1, 3), (0, 1)
    elif "group" in args:
        view, axes, over = [batch, groups, shape[1] // groups, math.prod(shape[2:])], (2, 3), (0, 3)

    def spelling(*inputs: Any) -> tuple[Any, ...]:
        given = {spec[0]: value for spec, value in zip(workload["inputs"], inputs, strict=True)}

        def get(*names: str, flat: tuple[int, ...] = ()) -> Any:
            value = next(given[name] for name in names if name in given)
            return value.astype("float32").reshape(
                [1 if axis in flat else size for axis, size in enumerate(view)]
            )

        def narrow(y: Any) -> Any:
            return y.astype(given["X"].dtype)

        if op == "Transpose":
            return (given["X"].transpose(axes),)
        if op == "ChannelShuffle":
            return (given["X"].reshape(view).swapaxes(2, 3 if last else 1),)
        if op == "ReversePackedSegs":
            step = jnp.arange(batch)[:, None]
            source = jnp.where(step < given["lengths"], given["lengths"] - 1 - step, step)
            return (given["X"].at[source, jnp.arange(shape[1])].get(mode="promise_in_bounds"),)
        x = get("X")
        if op.startswith("Reduce"):
            return (narrow(x.sum(axes) if op == "ReduceSum" else x.max(axes)),)
        mean = x.mean(axes, keepdims=True)
        variance = (x * x).mean(axes, keepdims=True) - mean * mean
        if op == "Moments":
            return narrow(mean), narrow(variance)
        gamma = get("gamma", "scale", "a", flat=over)
        if op.startswith("CWiseLinear"):
            y = jnp.maximum(x * gamma + get("b", flat=over), 0)
            dy = jnp.where(y > 0, get("dY", "X"), 0)
            return (narrow(dy * gamma), (dy * x).sum(over), dy.sum(over)) if "dY" in given else (narrow(y),)
        if "dY" not in given:
            inv_std = jax.lax.rsqrt(variance + EPSILON)
            return narrow((x - mean) * inv_std * gamma + get("beta", "bias", flat=over)), mean, inv_std
        dy, inv_std = get("dY"), get("rsig", "sigma", flat=axes)
        unit, g = (x - get("mean", flat=axes)) * inv_std, dy * gamma
        dx = (g - g.mean(axes, keepdims=True) - unit * (g * unit).mean(axes, keepdims=True)) * inv_std
        return narrow(dx), (dy * unit).sum(over), dy.sum(over)

    return jax.jit(spelling)


def xla_time(workload: Workload) -> float:
    """By the host's clock, over 200 queued calls, which is only good for large workloads."""
    import jax

    spelling, tensors = xla_spelling(workload), [make_inputs(workload, "cuda") for _ in range(4)]
    expected = reference(workload, tensors[0])
    torch.cuda.synchronize()
    sets = [[jax.dlpack.from_dlpack(tensor) for tensor in inputs] for inputs in tensors]
    results = [torch.from_dlpack(y) for y in jax.block_until_ready(spelling(*sets[0]))]
    try:
        check(lambda *_: results, tensors[0], expected)
    except ValueError:
        return math.inf
    times = []
    for _ in range(3):
        start = time.perf_counter()
        jax.block_until_ready(deque((spelling(*sets[call % 4]) for call in range(200)), maxlen=4).pop())
        times.append((time.perf_counter() - start) * 1e6 / 200)
    return min(times)


def time_peers(workloads: list[Workload], peers: list[str]) -> Times:
    set_up()
    times: Times = {workload["id"]: {} for workload in workloads}
    for peer in peers:
        if peer == "eager":
            found = {workload["id"]: best_time(workload, spellings(workload)) for workload in workloads}
        elif peer == "xla":
            found = {
                workload["id"]: xla_time(workload) for workload in workloads if workload["class"] == "large"
            }
        else:
            tuning = {"coordinate_descent_tuning": True, "max_autotune_pointwise": True}
            found = compiled_times(workloads, tuning if peer == "tuned" else {})
        for name, microseconds in found.items():
            if math.isfinite(microseconds):
                times[name][peer] = microseconds
    return times
