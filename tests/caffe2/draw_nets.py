"""Nested nets, mostly as Caffe2's own builders make them."""

import numpy as np
from caffe2.python import control_ops_util, core, gru_cell, model_helper, rnn_cell, workspace
from draws import Case, kind, net, op

BLOBS = ["a", "b", "c"]


def arithmetic(d, name, depth):
    """Overwrites some of BLOBS, at times through a temporary, an alias or a nested net."""
    built = core.Net(name)
    for step in range(d.int(1, 3)):
        source, other, target, own = d.pick(*BLOBS), d.pick(*BLOBS), d.pick(*BLOBS), f"{name}_{step}"
        for blob in BLOBS:
            if not built.BlobIsDefined(blob):
                built.AddExternalInput(blob)
        choice = d.int(0, 3 if depth else 1)
        if choice == 0:
            built.Tanh(built.Sub([source, other], own), target)
        elif choice == 1:
            built.Scale(source, source, scale=d.real(-2, 2))
        elif choice == 2:
            sums = [built.SumElements(blob, f"{own}_{i}") for i, blob in enumerate((source, other))]
            branches = [arithmetic(d, f"{own}_{side}", depth - 1) for side in "te"]
            control_ops_util.add_if_op(built, built.GT(sums, own), BLOBS, branches[0], d.maybe(branches[1]))
        else:
            left = str(built.ConstantFill([], own, shape=[1], value=float(d.int(0, 3))))
            test = core.Net(f"{own}_test")
            test.GT([left, test.ConstantFill([], f"{own}_zero", shape=[1])], f"{own}_goes")
            body = arithmetic(d, f"{own}_body", depth - 1)
            body.Sub([left, body.ConstantFill([], f"{own}_one", shape=[1], value=1.0)], left)
            control_ops_util.add_while_op(
                built, core.BlobReference(f"{own}_goes"), [*BLOBS, left], body, test
            )
    return built


@kind
def if_while_do(d):
    built = arithmetic(d, f"net{d.int(0, 10**9)}", 2).Proto()
    return Case(net(built.op, BLOBS), {blob: d.normal(2, 3) for blob in BLOBS})


@kind
def alias(d):
    ops = [op("Relu", "x", "a"), op("Alias", "a", "b")]
    ops += [
        d.pick(
            op("Scale", name, name, scale=2.0),
            op("Tanh", "x", name),
            op("Concat", ["x"] * 3, [name, "_"], axis=0),
        )
        for name in d.pick("a", "b")
    ]
    return Case(net(ops, ["a", "b"]), {"x": d.normal(40, 2)})


@kind
def onnx_while(d):
    dims = d.pick([1], [1, 3], [1, 2, 3])
    body = net(
        [
            op("Add", ["a", "b"], "sum"),
            op("ConstantFill", [], "limit", shape=[1], dtype=10, value=d.int(0, 5)),
            op("LT", ["i", "limit"], "goes"),
        ],
        ["goes", "b", "sum", *["sum"] * d.int(0, 1)],
        name=f"body{d.int(0, 10**9)}",
        external_input=["i", "went", "a", "b"],
    )
    outputs = [f"y{i}" for i in range(len(body.external_output) - 1)]
    loop = op(
        "ONNXWhile",
        ["trips", "starts", "x0", "x1"],
        outputs,
        body=body,
        has_trip_count=1,
        has_cond=d.flag(),
        disable_scopes=d.flag(),
    )
    inputs = {
        "trips": np.array(d.int(0, 5)),
        "starts": np.array(d.int(0, 3) > 0),
    }
    return Case(net([loop], outputs), {**inputs, "x0": d.normal(*dims), "x1": d.normal(*dims)})


@kind
def recurrent_network(d):
    steps, batch, size, layers = d.int(1, 6), d.int(1, 3), d.int(1, 9), d.int(1, 2)
    cell, states = d.pick(
        (rnn_cell.LSTM, 2), (rnn_cell.MILSTM, 2), (rnn_cell.LayerNormLSTM, 2), (gru_cell.GRU, 1)
    )
    inputs = {
        f"state{i}": d.normal(*d.pick([1, batch, size], [batch, size], [size]))
        for i in range(states * layers)
    }
    model = model_helper.ModelHelper()
    outputs = cell(
        model,
        "x",
        "lengths",
        list(inputs),
        4,
        [size] * layers,
        "rnn",
        forward_only=d.flag() == 1,
        return_last_layer_only=False,
        drop_states=d.flag() == 1,
    )
    workspace.RunNetOnce(model.param_init_net)
    made = [str(blob) for operator in model.param_init_net.Proto().op for blob in operator.output]
    inputs.update({name: workspace.FetchBlob(name) for name in made})
    inputs.update(x=d.normal(steps, batch, 4), lengths=d.ints(1, steps, batch))
    return Case(
        net(model.net.Proto().op, [str(blob) for blob in outputs if "workspaces" not in str(blob)]), inputs
    )
