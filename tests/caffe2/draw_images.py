"""Operators on images, in float32 and quantized."""

import numpy as np
from draws import Case, kind, net, op, single


def image(d, order, channels, sizes, batch=None):
    batch = batch or d.int(1, 3)
    return d.normal(*([batch, channels, *sizes] if order == "NCHW" else [batch, *sizes, channels]))


def window(d, rank, dilates=False):
    kernels = [d.int(1, 4) for _ in range(rank)]
    args = {
        "kernels": kernels,
        "strides": [d.int(1, 3) for _ in kernels],
        "pads": [d.int(0, k - 1) for k in 2 * kernels],
    }
    if dilates:
        args["dilations"] = [d.int(1, 2) for _ in kernels]
    return args, [d.int(7, 11) for _ in range(rank - 1)] + [d.pick(7, 8, 19, 600)]


def by_side(args):
    """The spelling that the operators for two axes take."""
    sides = {"kernels": "hw", "strides": "hw", "dilations": "hw", "pads": "tlbr"}
    return {f"{name[:-1]}_{side}": v for name, values in args.items() for side, v in zip(sides[name], values)}


@kind
def convolution(d):
    rank, order, group = d.int(1, 3), d.pick("NCHW", "NHWC"), d.int(1, 2)
    (args, sizes), depth, filters = window(d, rank, True), d.int(1, 4), group * d.int(1, 4)
    inputs = [
        image(d, order, group * depth, sizes),
        image(d, order, depth, args["kernels"], filters),
        d.maybe(d.normal(filters)),
    ]
    return single(d.pick(f"Conv{rank}D", "ConvRelu"), inputs, order=order, group=group, **args)


@kind
def transposed_convolution(d):
    order, group = d.pick("NCHW", "NHWC"), d.int(1, 2)
    (args, sizes), channels, filters = window(d, 2), group * d.int(1, 4), d.pick(1, 3, 20)
    inputs = [
        image(d, order, channels, sizes),
        image(d, order, filters, args["kernels"], channels),
        d.maybe(d.normal(group * filters)),
    ]
    adjs = [d.int(0, stride - 1) for stride in args["strides"]]
    return single("ConvTranspose", inputs, order=order, group=group, adjs=d.maybe(adjs), **args)


@kind
def pooling(d):
    rank, order = d.int(1, 3), d.pick("NCHW", "NHWC")
    args, sizes = window(d, rank)
    x = image(d, order, d.size() if sizes[-1] < 600 else 2, sizes)
    if rank == 2 and d.flag():
        return single("LpPool", [x], order=order, p=d.maybe(d.real(1, 3)), **args)
    return single(
        f"{d.pick('Max', 'Average')}Pool{rank}D", [x], order=order, count_include_pad=d.flag(), **args
    )


@kind
def columns(d):
    order, (args, sizes), channels = d.pick("NCHW", "NHWC"), window(d, 2, True), d.int(1, 3)
    args = {**by_side({k: v for k, v in args.items() if k != "pads"}), "pad": d.int(0, 2), "order": order}
    ops = [op("Im2Col", "x", "columns", **args), op("Col2Im", ["columns", "x"], "y", **args)]
    return Case(net(ops, ["columns", "y"]), {"x": image(d, order, channels, sizes)})


@kind
def resampling(d):
    order, block = d.pick("NCHW", "NHWC"), d.int(1, 3)
    sizes = [d.int(5, 9), d.pick(5, 8, 300)]
    x = image(d, order, d.pick(1, 3, 20), sizes)
    scales = {f"{side}_scale": d.pick(2.0, d.real(0.4, 3)) for side in ("height", "width")}
    return d.pick(
        single(
            "PadImage",
            [x],
            order=order,
            mode=d.pick("constant", "reflect", "edge"),
            value=d.maybe(3.0),
            **by_side({"pads": d.ints(-2, 4, 4).tolist()}),
        ),
        single("ResizeNearest", [x], order=order, **scales),
        single(
            "UpsampleBilinear", [image(d, "NCHW", 2, sizes)], **{k: max(v, 1.0) for k, v in scales.items()}
        ),
        single("SpaceToBatch", [d.normal(2, 3, 6, 12)], block_size=block, pad=d.pick(0, block)),
        single("BatchToSpace", [d.normal(2 * block * block, 3, 4, 5)], block_size=block, pad=d.int(0, 1)),
        single(
            "LRN",
            [x],
            2,
            order=order,
            size=d.pick(1, 3, 5),
            alpha=0.3,
            beta=d.pick(0.75, 0.4),
            bias=d.maybe(2.0),
        ),
    )


def quantized(d, name, inputs, constants=(), keeps=False, **args):
    """Quantizes the inputs, and gives the output back as floats, to within one step."""
    stored = {"Y_scale": d.real(0.02, 0.04), "Y_zero_point": d.int(60, 190)}
    ops = [op("Int8Quantize", f"x{i}", f"q{i}", **stored) for i in range(len(inputs))]
    read = [f"q{i}" for i in range(len(inputs))]
    if constants:
        scale, (dims, filters) = d.real(0.002, 0.004), constants
        levels = d.ints(0, 255, *dims, dtype="uint8").tobytes()
        ops.append(
            op(
                "Int8GivenTensorFill",
                [],
                "w",
                shape=dims,
                values=levels,
                Y_scale=scale,
                Y_zero_point=d.int(90, 160),
            )
        )
        ops.append(
            op(
                "Int8GivenIntTensorFill",
                [],
                "b",
                shape=[filters],
                values=d.ints(-9000, 9000, filters).tolist(),
                Y_scale=scale * stored["Y_scale"],
                Y_zero_point=0,
            )
        )
        read += ["w", "b"]
    args = {**(stored if keeps else {"Y_scale": d.real(0.03, 0.06), "Y_zero_point": d.int(60, 190)}), **args}
    ops += [op(name, read, "q", **args), op("Int8Dequantize", "q", "y")]
    return Case(
        net(ops, ["y"]),
        {f"x{i}": x for i, x in enumerate(inputs)},
        {"rtol": 0, "atol": 1.01 * args["Y_scale"]},
    )


@kind
def int8_products(d):
    (args, sizes), group = window(d, 2), d.pick(1, 1, 2, 24)
    depth, filters = (1, group) if group == 24 else (d.pick(1, 3, 8, 22), group * d.pick(1, 5, 16, 70))
    x = image(d, "NHWC", group * depth, [sizes[0], min(sizes[1], 19)])
    args = {**by_side(args), "order": "NHWC"}
    kernel = [args["kernel_h"], args["kernel_w"]]
    return d.pick(
        *[
            quantized(d, name, [x], ([filters, *kernel, depth], filters), group=group, **args)
            for name in ("Int8Conv", "Int8ConvRelu")
        ],
        quantized(d, "Int8ConvTranspose", [x], ([group * depth, *kernel, filters], filters), **args),
        quantized(d, "Int8FC", [d.normal(d.size(), depth)], ([filters, depth], filters)),
    )


@kind
def int8_others(d):
    args, sizes = window(d, 2)
    args["kernels"][0] += 1
    x, args = image(d, "NHWC", 12, [sizes[0], 9]), {**by_side(args), "order": "NHWC"}
    return d.pick(
        quantized(d, d.pick("Int8Add", "Int8AddRelu", "Int8Sum", "Int8SumRelu"), [x, d.normal(*x.shape)]),
        quantized(d, d.pick("Int8AveragePool", "Int8AveragePoolRelu"), [x], **args),
        quantized(d, d.pick("Int8MaxPool", "Int8MaxPoolRelu"), [x], keeps=True, **args),
        quantized(d, d.pick("Int8Relu", "Int8Flatten"), [x], keeps=True),
        quantized(d, "Int8LeakyRelu", [x], alpha=0.2),
        quantized(d, d.pick("Int8Sigmoid", "Int8Softmax"), [x[:, 0, 0]], Y_scale=1 / 256, Y_zero_point=0),
        quantized(d, "Int8ChannelShuffle", [x], keeps=True, group=3, order="NHWC", kernel=1),
        quantized(d, "Int8Concat", [x, -x], keeps=True, axis=d.maybe(d.int(0, 3)), order=d.maybe("NHWC")),
        quantized(d, "Int8ResizeNearest", [x], keeps=True, height_scale=2.0, width_scale=1.5),
        quantized(d, "Int8Transpose", [x], keeps=True, axes=d.rng.permutation(4).tolist()),
        quantized(d, "Int8Slice", [x], keeps=True, starts=[0, 1, 0, 0], ends=[-1, 4, -1, -1]),
    )


@kind
def stylizer(d):
    ops = [
        op("PackedInt8BGRANHWCToNCHWCStylizerPreprocess", ["x", "mean"], "planes", noise_std=0.0),
        op("Scale", "planes", "scaled", scale=2.0),
        op("BRGNCHWCToPackedInt8BGRAStylizerDeprocess", ["scaled", "mean"], "y"),
    ]
    inputs = {
        "x": d.ints(0, 255, 2, 3, d.size(), 4, dtype="uint8"),
        "mean": np.float32([100.25, 110.5, 120.75]),
    }
    return Case(net(ops, ["planes", "y"]), inputs)
