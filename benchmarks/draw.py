"""Draws workloads that nothing was tuned for, in the format of kernels.json."""

import math
import random
from typing import Any

Workload = dict[str, Any]
Spec = tuple[str, str, list[int]]  # an input's name, type and shape

BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int32": 4}
LARGE_BYTES = 300e6
SMALL_BYTES = 2e6


def next_prime(number: int) -> int:
    while number < 2 or any(number % factor == 0 for factor in range(2, math.isqrt(number) + 1)):
        number += 1
    return number


class Drawer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def size(self, low: float, high: float) -> int:
        """Log-uniform; then a third each is made prime, rounded to a multiple of 8, and left alone."""
        size = round(math.exp(self.random.uniform(math.log(low), math.log(max(low, high)))))
        return self.random.choice([next_prime(size), size if size < 8 else round(size / 8) * 8, size])

    def shape(self, rank: int, elements: float) -> list[int]:
        """Any axis may be tiny. One of them takes up what the others leave."""
        dims: list[int] = []
        for left in range(rank, 1, -1):
            room = elements / math.prod(dims)
            dims.append(self.size(2, min(room ** (1.6 / left), room / 2 ** (left - 1))))
        dims.append(math.ceil(elements / math.prod(dims)))
        self.random.shuffle(dims)
        return dims

    def images(self, elements: float, channels: int, order: str) -> list[int]:
        side = min(150, math.sqrt(elements / channels))
        height, width = self.size(min(4, side), side), self.size(min(4, side), side)
        batch = math.ceil(elements / (channels * height * width))
        return [batch, channels, height, width] if order == "NCHW" else [batch, height, width, channels]

    def reduction(self, op: str, dtype: str, total: float) -> tuple[Workload, list[Spec], int]:
        rank = self.random.choice([2, 2, 3, 3, 4, 4, 5, 6, 7, 8])
        shape = self.shape(rank, total / BYTES[dtype])
        axes = sorted(self.random.sample(range(rank), self.random.randint(1, rank - 1)))
        results = math.prod(size for axis, size in enumerate(shape) if axis not in axes)
        written = results * BYTES[dtype] * (2 if op == "Moments" else 1)
        return {"axes": axes, "keepdims": 0}, [("X", dtype, shape)], written

    def movement(self, op: str, dtype: str, total: float) -> tuple[Workload, list[Spec], int]:
        elements = total / 2 / BYTES[dtype]
        args: Workload = {}
        if op == "Transpose":
            rank = self.random.choice([2, 2, 3, 3, 4, 4, 5, 6, 7, 8])
            shape, args["axes"] = self.shape(rank, elements), list(range(rank))
            while args["axes"] == sorted(args["axes"]):
                self.random.shuffle(args["axes"])
        elif op == "ChannelShuffle":
            args = {"group": self.random.choice([2, 3, 4, 8]), "order": self.random.choice(["NCHW", "NHWC"])}
            shape = self.images(elements, args["group"] * self.size(2, 250), args["order"])
        else:
            steps, features = self.size(10, 500), self.size(3, 1000)
            shape = [steps, math.ceil(elements / (steps * features)), features]
        lengths = [("lengths", "int32", shape[1:2])] if op == "ReversePackedSegs" else []
        return args, [("X", dtype, shape), *lengths], math.prod(shape) * BYTES[dtype]

    def norm(self, op: str, dtype: str, total: float) -> tuple[Workload, list[Spec], int]:
        elements = total / (3 if op.endswith("Gradient") else 2) / BYTES[dtype]
        order = self.random.choice(["NCHW", "NHWC"])
        args: Workload
        if op.startswith("LayerNorm"):
            channels = self.size(16, 50000)
            shape = [math.ceil(elements / channels), channels]
            args, statistics = {"axis": 1, "elementwise_affine": 1}, [shape[0], 1]
        elif op.startswith("GroupNorm"):
            groups = self.random.choice([1, 4, 8, 16, 32, 32])
            channels = groups * self.size(2, 1024 / groups)
            shape = self.images(elements, channels, order)
            args, statistics = {"group": groups, "order": order}, [shape[0], groups]
        else:
            channels = self.size(3, 2000)
            args = {"order": order} if op.startswith("SpatialBN") else {"relu": 1}
            shape, statistics = self.images(elements, channels, args.get("order", "NCHW")), [channels]
        names = {
            "LayerNorm": "X gamma beta",
            "LayerNormGradient": "dY Y mean sigma X gamma",
            "GroupNorm": "X gamma beta",
            "GroupNormGradient": "dY X gamma beta mean rsig",
            "SpatialBN": "X scale bias mean var",
            "SpatialBNGradient": "X scale dY mean rsig",
            "CWiseLinear": "X a b",
            "CWiseLinearGradient": "dY X a b",
        }[op].split()
        small_type = dtype if op.startswith(("LayerNorm", "GroupNorm")) else "float32"
        inputs = [
            (name, dtype, shape)
            if name in ("X", "Y", "dY")
            else (name, small_type, statistics if name in ("mean", "var", "sigma", "rsig") else [channels])
            for name in names
        ]
        extra = channels if op.endswith("Gradient") else 0 if op == "CWiseLinear" else math.prod(statistics)
        return args, inputs, math.prod(shape) * BYTES[dtype] + 2 * extra * BYTES[small_type]

    def workload(self, number: int, large: bool) -> Workload:
        # The families have about the shares that they have in kernels.json.
        families = [
            (self.reduction, ["Moments"] * 4 + ["ReduceSum"] * 3 + ["ReduceMax"] * 2),
            (self.movement, ["Transpose"] * 5 + ["ChannelShuffle"] * 2 + ["ReversePackedSegs"]),
            (self.norm, [f"{op}{suffix}" for op in NORMS for suffix in ("", "Gradient")]),
        ]
        family, op = self.random.choice([(family, op) for family, ops in families for op in ops])
        dtype = self.random.choice(["float32", "float32", "float32", "float32", "float16", "bfloat16"])
        args, inputs, written = family(op, dtype, LARGE_BYTES if large else SMALL_BYTES)
        read = sum(math.prod(shape) * BYTES[kind] for name, kind, shape in inputs if name != "Y")
        return {
            "id": f"{number}_{op}",
            "op": op,
            "args": args,
            "inputs": inputs,
            "bytes": read + written,
            "written": written,
            "class": "large" if large else "small",
        }


NORMS = ("LayerNorm", "GroupNorm", "SpatialBN", "CWiseLinear")


def draw(seed: int, large: int, small: int) -> list[Workload]:
    drawer = Drawer(seed)
    return [drawer.workload(number, number < large) for number in range(large + small)]
