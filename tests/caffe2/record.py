#!/usr/bin/env python3
"""Draws random cases, and records what real Caffe2 gives for them, for `doppio check`.

It needs a Python with Caffe2 (PyTorch 1.x). Draws that Caffe2 refuses are left out, and the draws avoid
what docs/caffe2.md lists as different on purpose.
"""

import argparse
import json
import re
import zlib
from pathlib import Path

import draw_detection  # noqa: F401
import draw_images  # noqa: F401
import draw_nets  # noqa: F401
import draw_tensors  # noqa: F401
import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import workspace
from draws import DRAWS, Draw

STORAGE = {
    "float32": (1, "float_data"),
    "int32": (2, "int32_data"),
    "bool": (5, "int32_data"),
    "uint8": (6, "int32_data"),
    "int64": (10, "int64_data"),
    "float16": (12, "int32_data"),
    "float64": (13, "double_data"),
}


def write_tensors(path, tensors):
    protos = caffe2_pb2.TensorProtos()
    for name, array in tensors.items():
        data_type, field = STORAGE[array.dtype.name]
        proto = protos.protos.add(name=name, dims=array.shape, data_type=data_type)
        values = array.view("uint16") if array.dtype == "float16" else array
        getattr(proto, field).extend((values + 0 if array.dtype == bool else values).ravel().tolist())
    path.write_bytes(protos.SerializeToString())


def record(case, folder):
    workspace.ResetWorkspace()
    for name, array in case.inputs.items():
        workspace.FeedBlob(name, array)
    case.net.external_input.extend(case.inputs)
    try:
        workspace.C.run_net_once(case.net.SerializeToString())
        expected = {name: workspace.FetchBlob(name) for name in case.net.external_output}
    except RuntimeError:
        return False
    folder.mkdir(parents=True)
    (folder / "net.pbtxt").write_text(str(case.net))
    (folder / "case.json").write_text(json.dumps(case.tolerance))
    write_tensors(folder / "inputs.pb", case.inputs)
    write_tensors(folder / "expected.pb", expected)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("--count", type=int, default=30, help="draws of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--match", default="", help="a regular expression for the kinds")
    options = parser.parse_args()
    for kind, make in DRAWS.items():
        if re.search(options.match, kind):
            draw = Draw(np.random.default_rng([options.seed, zlib.crc32(kind.encode())]))
            kept = sum(record(make(draw), options.folder / kind / str(i)) for i in range(options.count))
            print(f"{kind}: {kept} of {options.count}", flush=True)


if __name__ == "__main__":
    main()
