"""Pointwise, shape, index, segment and sequence operators."""

import numpy as np
from caffe2.python import workspace
from draws import Case, kind, net, op, single


@kind
def unary(d):
    name, args = d.pick(
        *[(n, {}) for n in ["Abs", "Atan", "Cbrt", "Ceil", "Cos", "Cosh", "Cube", "Erf"]],
        *[(n, {}) for n in ["Exp", "Floor", "IsNaN", "Mish", "Negative"]],
        *[(n, {}) for n in ["Reciprocal", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqr", "Swish"]],
        *[(n, {"alpha": d.maybe(d.real(0, 2))}) for n in ("Elu", "LeakyRelu", "ThresholdedRelu", "Selu")],
        ("HardSigmoid", {"alpha": d.maybe(d.real(-2, 2)), "beta": d.maybe(d.real(-1, 1))}),
        ("Clip", {"min": d.maybe(d.real(-2, 1)), "max": d.maybe(d.real(-1, 2))}),
        ("Gelu", {"fast_gelu": d.flag()}),
        ("Logit", {"eps": d.maybe(0.01)}),
        ("Pow", {"exponent": d.pick(-1.0, 0.0, 0.5, -0.5, 1.0, 2.0, 3.0, 1.7)}),
        ("Cast", {"to": d.pick(2, 5, 10, 13, "int32")}),
    )
    return single(name, [3 * d.normal(*d.dims())], **args)


@kind
def binary(d):
    name = d.pick(
        "EQ", "NE", "LT", "LE", "GT", "GE", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "And", "Or", "Xor"
    )
    dtype = "bool" if name in ("And", "Or", "Xor") else d.pick("int32", "int64", "bool")
    dims = d.dims(2)
    if d.flag():
        axis = d.int(0, len(dims) - 1)
        b = d.ints(0, 3, *dims[axis : axis + d.int(0, 2)], dtype=dtype)
        return single(name, [d.ints(0, 3, *dims, dtype=dtype), b], broadcast=1, axis=axis)
    return single(
        name, [d.ints(0, 3, *[d.pick(1, n) for n in dims[d.int(0, 1) :]], dtype=dtype) for _ in "ab"]
    )


@kind
def pointwise(d):
    dims = d.dims(2)
    x, last = d.normal(*dims), d.pick("NCHW", "NHWC")
    return d.pick(
        single(d.pick("Max", "Min", "Mean", "SumRelu"), [d.normal(*dims) for _ in range(d.int(1, 4))]),
        single("Mod", [d.ints(-50, 50, *dims)], divisor=d.pick(-7, 3), sign_follow_divisor=d.flag()),
        single("Where", [d.bools(dims[0]), x, -x], broadcast_on_rows=1),
        single("Conditional", [d.bools(dims[0]), x, -x]),
        single("Bucketize", [np.round(x)], boundaries=sorted(d.ints(-3, 3, 4).astype(float).tolist())),
        single("IsMemberOf", [d.ints(0, 9, *dims)], value=d.ints(0, 9, 4).tolist(), dtype=2),
        single("PRelu", [x, d.normal(d.pick(1, dims[1 if last == "NCHW" else -1]))], order=last),
        single("ElementwiseLinear", [x, d.normal(dims[-1]), d.normal(dims[-1])], axis=len(dims) - 1),
        single(
            "BatchBoxCox", [abs(x), d.ints(-2, 2, x[0].size, dtype="float32"), d.uniform(0, 1, x[0].size)]
        ),
        single("Glu", [d.normal(*[2 * n for n in dims])], dim=d.maybe(d.int(0, len(dims) - 1))),
    )


@kind
def shapes(d):
    dims = d.dims()
    x, axis = d.normal(*dims), d.int(0, len(dims) - 1)
    starts, ends = [0] * len(dims), [-1] * len(dims)
    starts[axis], ends[axis] = d.int(-3, 2), d.int(-2, 6)
    return d.pick(
        single("Slice", [x], starts=starts, ends=ends),
        single("Slice", [x, np.int32(starts[: axis + 1]), np.int32(ends[: axis + 1])]),
        single("ExpandDims", [x], dims=d.ints(0, len(dims), 2).tolist()),
        single("PrependDim", [x], dim_size=d.pick(1, 2, dims[0])),
        single("NumpyTile", [x, d.ints(0, 3, len(dims), dtype="int64")]),
        single("Range", [np.int64(d.int(-9, 9) or 1) for _ in range(d.int(1, 3))]),
        single("Range", [np.float32(d.real(-9, 9)) for _ in range(d.int(1, 3))]),
        single(d.pick("Shape", "Size", "IsEmpty", "MergeDim", "FlattenToVec"), [x[: d.int(0, 2)]]),
    )


@kind
def batch_matmul(d):
    m, n, k, trans_a, trans_b = d.size(), d.int(1, 9), d.int(1, 40), d.flag(), d.flag()
    batch = [d.int(1, 3) for _ in range(d.int(0, 3))]

    def operand(rows, columns, transposed):
        leading = [d.pick(1, size) for size in batch[d.int(0, 1) :]]
        matrices = leading + [rows, columns][:: -1 if transposed else 1]
        return d.normal(*([k] if not trans_a and d.int(0, 4) == 0 else matrices))

    inputs = [operand(m, k, trans_a), operand(k, n, trans_b)]
    return single("BatchMatMul", inputs, trans_a=trans_a, trans_b=trans_b, broadcast=1)


@kind
def indexing(d):
    dims = d.dims(2)
    x, axis = d.normal(*dims), d.int(0, len(dims) - 1)
    updates = [*dims[:axis], d.int(1, dims[axis]), *dims[axis + 1 :]]
    return d.pick(
        single("Gather", [x, d.indices(dims[axis], *d.dims(0, 2))], axis=axis),
        single("Gather", [x, d.ints(-dims[axis], dims[axis] - 1, 7)], axis=axis, wrap_indices=d.maybe(1)),
        single("Gather", [x, d.indices(dims[axis], *dims[:axis], 3)], axis=axis, match_outer=1),
        single("Gather", [x[:0], d.ints(0, 0, 0)]),
        single("BatchGather", [x, d.indices(dims[1], dims[0], 2)], match_outer=d.flag()),
        single("Scatter", [x, d.indices(dims[axis], *updates), d.normal(*updates)], ["x0"], axis=axis),
        single("ScatterAssign", [x, d.indices(dims[0], 4), d.normal(4, *dims[1:])], ["x0"]),
        single("OneHot", [d.ints(0, 4, d.size(), dtype="int64"), np.int64(5)]),
    )


@kind
def selection(d):
    dims = d.dims()
    x = d.pick(d.normal(*dims), d.ints(-3, 3, *dims, dtype="float32"))
    return d.pick(
        single("TopK", [x], d.int(2, 3), k=d.pick(1, 2, 7, 280), axis=d.maybe(d.int(0, len(dims) - 1))),
        single("TopK", [d.normal(2, 5000)], 2, k=d.pick(3, 100, 900)),
        single(d.pick("ArgMax", "ArgMin"), [x], axis=d.maybe(d.int(0, len(dims) - 1)), keepdims=d.flag()),
        single("Unique", [d.ints(-50, 50, d.size(), dtype=d.pick("int32", "int64")) * 1000003], d.int(1, 2)),
    )


@kind
def reductions(d):
    dims = d.dims(2)
    x, axes = d.normal(*dims), d.int(0, len(dims))
    fold, front = d.pick("Sum", "Mean", "Max"), int(np.prod(dims[:1]))
    features = d.normal(x[0].size).reshape(dims[1:])
    return d.pick(
        single(f"Reduce{d.pick('Front', 'Back')}{fold}", [x], num_reduce_dim=axes),
        single(f"ReduceFront{fold}", [x, d.ints(fold != "Max", front, x.size // front)]),
        single(f"ReduceBack{fold}", [x, d.ints(fold != "Max", dims[-1], x.size // dims[-1])]),
        single(d.pick("RowwiseMax", "ColwiseMax"), [d.normal(*d.dims(3, 3))]),
        single("LpNorm", [x], p=d.pick(1, 2, None), average=d.flag()),
        single(d.pick("Normalize", "NormalizeL1"), [x], axis=d.maybe(d.axis(dims))),
        single("RMSNorm", [x, features, -features], 2, eps=d.maybe(0.01)),
        single(d.pick("DotProduct", "CosineSimilarity"), [x, d.normal(*dims)]),
    )


@kind
def segments(d):
    lengths, row = d.lengths(), d.dims(0, 2)
    count, sparse, fold = int(lengths.sum()), d.pick("", "Sparse"), d.pick("Sum", "Mean", "WeightedSum")
    ids = np.repeat(np.arange((lengths > 0).sum(), dtype="int32"), lengths[lengths > 0])
    if d.int(0, 5) == 0:
        name = d.pick(
            "LengthsMax", *[f"SortedSegmentRange{f}" for f in ("Max", "LogSumExp", "LogMeanExp", "Mean")]
        )
        return single(name, [d.normal(count, *row), lengths if name == "LengthsMax" else ids])
    form, last = d.pick(
        ("Lengths", lengths), ("SortedSegment", ids), ("UnsortedSegment", d.ints(0, 7, count))
    )
    weights = d.normal(count) if fold == "WeightedSum" else None
    inputs = [
        d.normal(11 if sparse else count, *row),
        weights,
        d.indices(11, count) if sparse else None,
        last,
    ]
    return single(sparse + form + fold, inputs, num_segments=d.maybe(9) if "Unsorted" in form else None)


@kind
def fused_tables(d):
    lengths, bits, fold = d.lengths(), d.pick(8, 4, 2), d.pick("Sum", "Mean", "WeightedSum")
    count = int(lengths.sum())
    inputs = {"x": d.normal(9, 4 * d.size()), "w": d.normal(count), "i": d.indices(9, count), "n": lengths}
    quantize = op(f"FloatToFused{bits}BitRowwiseQuantized", "x", "table")
    workspace.FeedBlob("x", inputs["x"])
    workspace.RunOperatorOnce(quantize)
    inputs["table"] = workspace.FetchBlob("table")
    read = ["table", *["w"] * (fold == "WeightedSum"), "i", "n"]
    ops = [
        op(f"SparseLengths{fold}Fused{bits}BitRowwise", read, "y"),
        op(f"Fused{bits}BitRowwiseQuantizedToFloat", "table", "z"),
    ]
    return Case(net([quantize] * (bits == 8) + ops, ["y", "z", "table"]), inputs)


@kind
def ragged(d):
    lengths, row = d.lengths(), d.dims(0, 1)
    lengths[0] += 1
    count, longest, mask = int(lengths.sum()), d.int(1, 12), d.flag()
    return d.pick(
        single(d.pick("LengthsRangeFill", "LengthsToRanges", "LengthsToSegmentIds"), [lengths]),
        single(
            "PackSegments",
            [lengths, d.normal(count, *row)],
            2 if mask else 1,
            max_length=d.maybe(longest),
            pad_minf=d.flag(),
            return_presence_mask=mask,
        ),
        single("UnpackSegments", [lengths, d.normal(len(lengths), int(lengths.max()) + d.int(0, 2), *row)]),
        single("UnpackSegments", [lengths, d.normal(len(lengths), longest, *row)], max_length=longest),
        single("GatherRanges", [d.normal(20), d.ints(0, 10, d.int(0, 3), d.int(1, 3), 2)], 2),
        single("BatchOneHot", [d.ints(0, 3, 4, len(lengths)), lengths, d.ints(0, 3, count)]),
        single(
            "SparseToDenseMask",
            [d.ints(0, 9, count), d.normal(count, *row), d.normal(*row), d.maybe(lengths)],
            2 if mask else 1,
            mask=d.rng.permutation(12)[:5].tolist(),
            return_presence_mask=mask,
        ),
    )


@kind
def sequence_mask(d):
    dims = d.dims(2)
    mode, axis = (
        d.pick("sequence", "window", "upper", "lower", "upperdiag", "lowerdiag"),
        d.int(1, len(dims) - 1),
    )
    given = d.ints(-1, 6, int(np.prod(dims[:axis]))) if mode in ("sequence", "window") else None
    repeat = d.maybe(d.int(axis, len(dims) - 1)) if mode == "sequence" else None
    return single(
        "SequenceMask",
        [d.normal(*dims), given],
        mode=mode,
        axis=axis,
        radius=d.maybe(1),
        grad=d.pick(None, None, 1),
        batch=d.maybe(d.int(0, axis - 1)),
        fill_val=d.maybe(2.0),
        repeat_from_axis=repeat,
    )


@kind
def recurrent_units(d):
    batch, size, has_lengths, states = d.int(1, 5), d.size(), d.flag(), d.int(1, 2)
    inputs = [d.normal(1, batch, size) for _ in range(states)] + [d.normal(1, batch, (2 + states) * size)]
    inputs += [d.ints(0, 4, batch) if has_lengths != 0 else None, d.ints(0, 3, 1)]
    return single(
        ["GRUUnit", "LSTMUnit"][states - 1],
        inputs,
        states,
        sequence_lengths=has_lengths,
        drop_states=d.flag(),
        forget_bias=d.maybe(1.0),
    )


@kind
def ctc(d):
    steps, batch = d.int(1, 20), d.int(1, 3)
    scores = np.exp(2 * d.normal(steps, batch, d.int(2, 9)))
    inputs = [scores / scores.sum(2, keepdims=True), d.maybe(d.ints(0, steps, batch))]
    return d.pick(
        single("CTCGreedyDecoder", inputs, 2, merge_repeated=d.flag()),
        single(
            "CTCBeamSearchDecoder",
            inputs,
            3,
            beam_width=d.maybe(d.int(1, 6)),
            num_candidates=d.maybe(3),
            prune_threshold=d.maybe(d.real(0, 0.4)),
        ),
    )
