"""One workload for each family of operators, at a small and a large size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Array = Any
RANDOM = np.random.default_rng(0)


@dataclass
class Workload:
    name: str
    op: str
    inputs: list[Array]
    args: dict[str, Any]
    outputs: int = 1

    @property
    def output_names(self) -> list[str]:
        return ["x0"] if self.op == "ScatterAssign" else [f"y{index}" for index in range(self.outputs)]

    def entry(self, folder: Path, size: str) -> dict[str, Any]:
        """As kernel_bench takes it, with the inputs saved in the folder."""
        name = f"{self.name}, {size}"
        paths = [folder / f"{name} {index}.npy" for index in range(len(self.inputs))]
        for path, array in zip(paths, self.inputs):
            np.save(path, array)
        entry: dict[str, Any] = {"id": name, "op": self.op, "args": self.args, "class": size}
        entry["inputs"] = [[f"x{index}", str(path)] for index, path in enumerate(paths)]
        entry["outputs"] = self.output_names
        entry["bytes"] = sum(array.nbytes for array in self.inputs)
        if self.op.startswith(("Gather", "SparseLengths", "Scatter")):  # they touch only some rows of a table
            table, indices = self.inputs[:2]
            touched = len(indices) * table[0].nbytes
            entry["bytes"] += touched - table.nbytes
            if self.op.startswith("Scatter"):
                entry["written"] = touched
        return entry


def normal(*dims: int) -> Array:
    return RANDOM.standard_normal(dims, dtype="float32")


def uniform(*dims: int) -> Array:
    return RANDOM.random(dims, dtype="float32")


def below(limit: int, *dims: int) -> Array:
    return RANDOM.integers(0, limit, dims, dtype="int32")


def boxes(count: int, extent: float) -> Array:
    corners = uniform(count, 2) * extent * 0.7
    return np.hstack([corners, corners + uniform(count, 2) * extent * 0.3 + 8])


def regions(count: int, extent: float) -> Array:
    return np.hstack([np.zeros((count, 1), "float32"), boxes(count, extent)])


def of(op: str, *inputs: Array, outputs: int = 1, name: str = "", **args: Any) -> Workload:
    return Workload(f"{op} {name}".strip(), op, list(inputs), args, outputs)


def on_tensors(n: int) -> Iterator[Workload]:
    x, line = normal(40 * n, 500), normal(500)
    yield of("Gelu", x)
    yield of("Log", uniform(*x.shape))
    yield of("Clip", x, min=0.0, max=6.0)
    yield of("GT", x, line)
    yield of("Where", x > 0, x, -x)
    yield of("Max", x, -x, x + 1)
    yield of("Cast", x * 99, to="int32")
    yield of("Bucketize", x, boundaries=np.linspace(-2, 2, 20).tolist())
    yield of("Slice", x, starts=[0, 100], ends=[-1, 400])
    yield of("NumpyTile", x[: 10 * n], np.array([2, 2]))
    yield of("GaussianFill", shape=list(x.shape))
    yield of("BatchMatMul", normal(n, 12, 64, 48), normal(n, 12, 64, 48), trans_b=1)
    yield of("FC", normal(n, 800), normal(1000, 800), normal(1000))
    yield of("Gather", normal(2000 * n, 48), below(2000 * n, 400 * n))
    yield of("BatchGather", x, below(500, 200))
    yield of("ScatterAssign", normal(2000 * n, 48), below(2000 * n, 400 * n), normal(400 * n, 48))
    yield of("TopK", x, k=5, outputs=2)
    yield of("ArgMax", x)
    yield of("Unique", below(10**6, 2000 * n), outputs=2)
    yield of("ReduceBackMax", x, below(500, len(x)) + 1)
    yield of("Normalize", x)
    yield of("RMSNorm", x, line, line, outputs=2)
    yield of("CosineSimilarity", x, -x)
    yield of("SequenceMask", x, below(500, len(x)), mode="sequence")
    state = normal(1, 8 * n, 300)
    yield of("LSTMUnit", state, state, normal(1, 8 * n, 1200), below(1, 1), outputs=2, sequence_lengths=0)
    yield of("CTCGreedyDecoder", uniform(100, 4 * n, 40), outputs=2)
    yield of("CTCBeamSearchDecoder", uniform(30, max(n // 20, 1), 20) / 10, outputs=3)


def on_segments(n: int) -> Iterator[Workload]:
    lengths = below(40, 50 * n)
    count, rows = int(lengths.sum()), 5000 * n
    yield of("SparseLengthsSum", normal(rows, 64), below(rows, count), lengths)
    table = np.hstack([below(256, rows, 64).astype("uint8"), uniform(rows, 2).view("uint8")])
    yield of("SparseLengthsSumFused8BitRowwise", table, below(rows, count), lengths)
    table = np.hstack(
        [below(256, rows, 32).astype("uint8"), uniform(rows, 2).astype("float16").view("uint8")]
    )
    yield of("SparseLengthsSumFused4BitRowwise", table, below(rows, count), lengths)
    yield of("LengthsMax", normal(count, 32), lengths)
    yield of("UnsortedSegmentSum", normal(count, 32), below(50 * n, count))
    yield of("PackSegments", lengths, normal(count, 16))
    yield of("LengthsRangeFill", lengths)
    yield of(
        "SparseToDenseMask", below(60, count), normal(count), normal(), lengths, mask=list(range(0, 60, 2))
    )
    yield of("FloatToFused8BitRowwiseQuantized", normal(200 * n, 64))


def on_images(n: int) -> Iterator[Workload]:
    batch, side = max(n // 25, 1), 20 if n == 1 else 90
    x = normal(batch, 48, side, side)
    last = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    yield of("MaxPool", x, kernel=3, stride=2)
    yield of("AveragePool", last, kernel=3, pad=1, order="NHWC", name="NHWC")
    yield of("Conv3D", x.reshape(batch, 12, 4, side, side), normal(24, 12, 3, 3, 3), kernels=[3, 3, 3])
    yield of("ConvTranspose", x, normal(48, 24, 4, 4), normal(24), kernel=4, stride=2, pad=1)
    yield of("Im2Col", x, kernel=3)
    yield of("LRN", x, size=5, alpha=1e-4, beta=0.75)
    yield of("PRelu", x, normal(48))
    yield of("PadImage", x, pad=2, mode="reflect")
    yield of("ResizeNearest", x, height_scale=2.0, width_scale=2.0)
    yield of("UpsampleBilinear", x, height_scale=2.0, width_scale=2.0)
    yield of("SpaceToBatch", x, block_size=2)


def on_boxes(n: int) -> Iterator[Workload]:
    count, side = 10 * min(n, 100), 10 if n == 1 else 60
    extent = 16.0 * side
    info, anchors = np.array([[extent, extent, 1]], "float32"), boxes(15, 600) - 200
    yield of(
        "GenerateProposals",
        uniform(1, 15, side, side),
        normal(1, 60, side, side) / 5,
        info,
        anchors,
        outputs=2,
    )
    pooled: dict[str, Any] = {"pooled_h": 7, "pooled_w": 7, "spatial_scale": 1 / 16}
    yield of("RoIAlign", normal(1, 200, side, side), regions(count, extent), sampling_ratio=2, **pooled)
    yield of("RoIPool", normal(1, 200, side, side), regions(count, extent), is_test=1, **pooled)
    yield of("BBoxTransform", regions(count, extent), normal(count, 320) / 5, info)
    yield of(
        "BoxWithNMSLimit", uniform(count, 80) ** 40, boxes(80 * count, extent).reshape(count, -1), outputs=3
    )
    levels = [regions(count, 900) for _ in range(5)] + [uniform(count) for _ in range(5)]
    yield of("CollectAndDistributeFpnRpnProposals", *levels, outputs=6)
    yield of("HeatmapMaxKeypoint", normal(count // 10, 17, 56, 56), boxes(count // 10, extent))


def workloads(scale: int) -> Iterator[Workload]:
    """1 is small. 100 is large for a CPU, and 500 for a GPU."""
    for family in (on_tensors, on_segments, on_images, on_boxes):
        yield from family(scale)
