"""The ways to write each workload in PyTorch. A peer is credited with the fastest one that is right.

"math" is the plain formula, and in float64 the reference. "sums" takes the variance as mean(x*x) - mean(x)^2,
which is cheaper and less exact. "native" is PyTorch's own kernel. torch.compile gets these three.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from draw import Workload
from torch import Tensor

Spelling = Callable[..., Any]
Spellings = dict[str, Spelling]
COMPILED = ("math", "sums", "native")
EPSILON = 1e-5
ALL_GRADIENTS = [True] * 3
aten = torch.ops.aten


def make_inputs(workload: Workload, device: str) -> list[Tensor]:
    def make(name: str, dtype: str, shape: list[int]) -> Tensor:
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
        if name == "lengths":
            return tensor.random_(1, workload["inputs"][0][2][0] + 1)
        flat, pool = tensor.view(-1), min(tensor.numel(), 262139)  # drawing them all takes a CPU seconds
        flat[:pool].uniform_(0.5, 1.5) if name in ("sigma", "rsig", "var") else flat[:pool].normal_(0.5, 1)
        while pool < len(flat):
            flat[pool : 2 * pool] = flat[: min(pool, len(flat) - pool)]
            pool *= 2
        return tensor

    inputs = [make(*spec) for spec in workload["inputs"]]
    if workload["op"] == "LayerNormGradient":  # PyTorch saves 1/sigma, and on a GPU in float32
        saved = torch.float32 if device == "cuda" else inputs[2].dtype
        inputs[2], inputs[3] = inputs[2].to(saved), 1 / inputs[3].to(saved)
    return inputs


def reference(workload: Workload, inputs: list[Tensor]) -> list[Tensor]:
    exact = (tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs)
    return [tensor.flatten() for tensor in spellings(workload)["math"](*exact)]


def check(spelling: Spelling, inputs: list[Tensor], expected: list[Tensor]) -> None:
    for got, exact in zip(spelling(*inputs), expected, strict=True):
        if torch.equal(got.flatten(), exact.to(got.dtype)) and got.is_contiguous():
            continue
        error = float((got.flatten().double() - exact).norm() / exact.norm())
        if not (error < (2e-2 if inputs[0].element_size() == 2 else 1e-3) and got.is_contiguous()):
            raise ValueError(f"wrong result: relative error {error:.2g}")


def wide(x: Tensor) -> Tensor:
    return x.float() if x.element_size() == 2 else x


def moments(x: Tensor, axes: list[int], by_sums: bool) -> tuple[Tensor, ...]:
    if not by_sums:
        return torch.var_mean(wide(x), axes, correction=0, keepdim=True)[::-1]
    mean = wide(x).mean(axes, keepdim=True)
    return mean, wide(x).square().mean(axes, keepdim=True) - mean * mean


def normalize(x: Tensor, gamma: Tensor, beta: Tensor, axes: list[int], by_sums: bool) -> tuple[Tensor, ...]:
    mean, variance = moments(x, axes, by_sums)
    inv_std = (variance + EPSILON).rsqrt()
    return ((wide(x) - mean) * inv_std * gamma + beta).to(x.dtype), mean, inv_std


def normalize_gradient(
    dy: Tensor, x: Tensor, gamma: Tensor, mean: Tensor, inv_std: Tensor, axes: list[int], over: list[int]
) -> tuple[Tensor, ...]:
    unit, g = (wide(x) - mean) * inv_std, wide(dy) * gamma
    dx = (g - g.mean(axes, keepdim=True) - unit * (g * unit).mean(axes, keepdim=True)) * inv_std
    return dx.to(x.dtype), (wide(dy) * unit).sum(over), wide(dy).sum(over)


def reductions(op: str, shape: list[int], axes: list[int]) -> Spellings:
    ways: Spellings = {}
    if op == "Moments":
        ways["math"] = lambda x: torch.var_mean(x, axes, correction=0)[::-1]
        ways["sums"] = lambda x: [result.to(x.dtype) for result in moments(x, axes, True)]
    else:
        reduce = torch.sum if op == "ReduceSum" else torch.amax
        ways["math"] = lambda x: (reduce(x, axes),)
        if len(axes) > 1:
            ways["two_steps"] = lambda x: (reduce(reduce(x, axes[0], keepdim=True), axes),)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if not kept or kept[-1] - kept[0] + 1 != len(kept):
        return ways
    outer, inner = math.prod(shape[: kept[0]]), math.prod(shape[kept[-1] + 1 :])
    if op == "Moments":
        view = (outer, -1, inner) if inner > 1 else (outer, -1)
        ways["batch_norm"] = lambda x: torch.batch_norm_update_stats(x.view(view), None, None, 0.0)
    if op == "ReduceSum" and 1 in (outer, inner):
        ones: dict[torch.dtype, Tensor] = {}  # made by the first call, which is not timed

        def product(x: Tensor) -> tuple[Tensor]:
            if x.dtype not in ones:
                ones[x.dtype] = x.new_ones(outer * inner)
            return ((x.view(-1, inner) if outer == 1 else x.view(outer, -1).t()) @ ones[x.dtype],)

        ways["product"] = product
    return ways


def reversals(shape: list[int]) -> Spellings:
    def steps(x: Tensor, lengths: Tensor) -> Tensor:
        step = torch.arange(shape[0], device=x.device)[:, None]
        return torch.where(step < lengths, lengths - 1 - step, step)

    def batch(x: Tensor) -> Tensor:
        return torch.arange(shape[1], device=x.device)

    return {
        "math": lambda x, n: (x.gather(0, steps(x, n)[..., None].expand(shape)),),
        "index": lambda x, n: (x[steps(x, n), batch(x)],),
        "select": lambda x, n: (
            x.flatten(0, 1).index_select(0, (batch(x) + steps(x, n) * shape[1]).flatten()),
        ),
    }


def layer_norms(op: str, shape: list[int], axis: int) -> Spellings:
    outer, inner, tail = list(range(axis)), list(range(axis, len(shape))), shape[axis:]
    saved = shape[:axis] + [1] * len(inner)
    if op == "LayerNorm":
        return {
            "math": lambda x, g, b: normalize(x, g, b, inner, False),
            "sums": lambda x, g, b: normalize(x, g, b, inner, True),
            "native": lambda x, g, b: torch.native_layer_norm(x, tail, g, b, EPSILON),
        }
    return {
        "math": lambda dy, y, m, r, x, g: normalize_gradient(
            dy, x, g, m.view(saved), r.view(saved), inner, outer
        ),
        "native": lambda dy, y, m, r, x, g: aten.native_layer_norm_backward(
            dy, x, tail, m.view(saved), r.view(saved), g, g, ALL_GRADIENTS
        ),
    }


class Images:
    """The operators on a batch of images, in either order."""

    def __init__(self, shape: list[int], args: Workload) -> None:
        self.last = args.get("order") == "NHWC"
        self.batch, self.channels, self.groups = shape[0], shape[3 if self.last else 1], args.get("group", 1)
        self.area = math.prod(shape) // (self.batch * self.channels)
        group = (self.groups, self.channels // self.groups)
        self.grouped = (self.batch, self.area, *group) if self.last else (self.batch, *group, self.area)
        self.others = [0, 1, 2] if self.last else [0, 2, 3]
        self.constants: dict[str, Any] = {}  # made by the first call, which is not timed

    def nchw(self, x: Tensor) -> Tensor:
        return x.permute(0, 3, 1, 2) if self.last else x

    def back(self, y: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        return (y.permute(0, 2, 3, 1) if self.last else y).contiguous(), *rest

    def spread(self, vector: Tensor) -> Tensor:
        return vector if self.last else vector.view(-1, 1, 1)

    def shuffles(self) -> Spellings:
        return {
            "math": lambda x: (x.view(self.grouped).transpose(2, 3 if self.last else 1).contiguous(),),
            "channel_shuffle": lambda x: self.back(torch.channel_shuffle(self.nchw(x), self.groups)),
        }

    def group_norms(self, gradient: bool) -> Spellings:
        axes, over = ([1, 3], [0, 1]) if self.last else ([2, 3], [0, 3])
        each = (self.groups, -1) if self.last else (self.groups, -1, 1)
        saved = (self.batch, 1, self.groups, 1) if self.last else (self.batch, self.groups, 1, 1)
        sizes = (self.batch, self.channels, self.area, self.groups)

        def native(x: Tensor) -> Tensor:  # only the CPU's kernels take channels last
            return self.nchw(x).contiguous() if x.is_cuda else self.nchw(x)

        def two_pass(x: Tensor, g: Tensor, b: Tensor) -> tuple[Tensor, ...]:
            variance, mean = torch.var_mean(x.view(self.grouped), axes, correction=0, keepdim=True)
            inv_std = (variance + EPSILON).rsqrt()
            gain = inv_std * g.view(each)
            return torch.addcmul(b.view(each) - mean * gain, x.view(self.grouped), gain), mean, inv_std

        if gradient:
            return {
                "math": lambda dy, x, g, b, m, r: normalize_gradient(
                    dy.view(self.grouped),
                    x.view(self.grouped),
                    g.view(each),
                    m.view(saved),
                    r.view(saved),
                    axes,
                    over,
                ),
                "native": lambda dy, x, g, b, m, r: self.back(
                    *aten.native_group_norm_backward(native(dy), native(x), m, r, g, *sizes, ALL_GRADIENTS)
                ),
            }
        return {
            "math": lambda x, g, b: normalize(x.view(self.grouped), g.view(each), b.view(each), axes, False),
            "sums": lambda x, g, b: normalize(x.view(self.grouped), g.view(each), b.view(each), axes, True),
            "two_pass": two_pass,
            "native": lambda x, g, b: self.back(*torch.native_group_norm(native(x), g, b, *sizes, EPSILON)),
        }

    def batch_norms(self, gradient: bool) -> Spellings:
        spread, nchw, axes = self.spread, self.nchw, self.others

        def cudnn_gradient(x: Tensor, g: Tensor, dy: Tensor, m: Tensor, r: Tensor) -> tuple[Tensor, ...]:
            if not self.constants:
                self.constants["reserve"] = torch.cudnn_batch_norm(
                    nchw(x), g, g, None, None, True, 0.1, EPSILON
                )[3]
            reserve = self.constants["reserve"]
            return self.back(
                *aten.cudnn_batch_norm_backward(nchw(x), nchw(dy), g, None, None, m, r, EPSILON, reserve)
            )

        if gradient:
            return {
                "math": lambda x, g, dy, m, r: normalize_gradient(
                    dy, x, spread(g), spread(m), spread(r), axes, axes
                ),
                "native": lambda x, g, dy, m, r: self.back(
                    *aten.native_batch_norm_backward(
                        nchw(dy), nchw(x), g, None, None, m, r, True, EPSILON, ALL_GRADIENTS
                    )
                ),
                "cudnn": cudnn_gradient,
            }
        return {
            "math": lambda x, g, b, m, v: normalize(x, spread(g), spread(b), axes, False),
            "sums": lambda x, g, b, m, v: normalize(x, spread(g), spread(b), axes, True),
            "native": lambda x, *rest: self.back(
                *torch.native_batch_norm(nchw(x), *rest, True, 0.1, EPSILON)
            ),
            "cudnn": lambda x, *rest: self.back(
                *torch.cudnn_batch_norm(nchw(x), *rest, True, 0.1, EPSILON)[:3]
            ),
        }

    def linears(self, gradient: bool) -> Spellings:
        spread = self.spread

        def unit_statistics(a: Tensor) -> tuple[Tensor, Tensor]:
            if not self.constants:
                self.constants["statistics"] = torch.zeros_like(a), torch.full_like(a, 1 - EPSILON)
            return self.constants["statistics"]

        def by_batch_norm(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
            return torch.batch_norm(x, a, b, *unit_statistics(a), False, 0.0, EPSILON, True)

        def gradients(dy: Tensor, x: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
            g = aten.threshold_backward(wide(dy), torch.addcmul(spread(b), x, spread(a)), 0)
            return (g * spread(a)).to(x.dtype), (g * x).sum(self.others), g.sum(self.others)

        def gradients_by_batch_norm(dy: Tensor, x: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
            g = aten.threshold_backward(dy, by_batch_norm(x, a, b), 0)
            return aten.native_batch_norm_backward(
                g, x, a, *unit_statistics(a), None, None, False, EPSILON, ALL_GRADIENTS
            )

        if gradient:
            return {"math": gradients, "batch_norm": gradients_by_batch_norm}
        return {
            "math": lambda x, a, b: (torch.addcmul(spread(b), x, spread(a)).relu_().to(x.dtype),),
            "batch_norm": lambda x, a, b: (by_batch_norm(x, a, b).relu_(),),
        }


def spellings(workload: Workload) -> Spellings:
    op, args, shape = workload["op"], workload["args"], workload["inputs"][0][2]
    if op in ("Moments", "ReduceSum", "ReduceMax"):
        return reductions(op, shape, args["axes"])
    if op == "Transpose":
        return {"math": lambda x: (x.permute(args["axes"]).contiguous(),)}
    if op == "ReversePackedSegs":
        return reversals(shape)
    if op.startswith("LayerNorm"):
        return layer_norms(op, shape, args["axis"])
    images = Images(shape, args)
    if op == "ChannelShuffle":
        return images.shuffles()
    family = {"GroupNorm": images.group_norms, "SpatialBN": images.batch_norms, "CWiseLinear": images.linears}
    return family[op.removesuffix("Gradient")](op.endswith("Gradient"))
