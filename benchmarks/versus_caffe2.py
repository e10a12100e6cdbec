#!/usr/bin/env python3
"""Times doppio beside real Caffe2 on the CPU, and prints a Markdown table.

Without folders it times each family of operators. It needs a Python with Caffe2 (PyTorch 1.x).
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from families import Workload, workloads


class Race:
    def __init__(self, doppio: Path, threads: int) -> None:
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
        from caffe2.proto import caffe2_pb2
        from caffe2.python import core, utils, workspace

        workspace.GlobalInit(
            ["caffe2", f"--caffe2_omp_num_threads={threads}", f"--caffe2_mkl_num_threads={threads}"]
        )
        self.protos, self.core, self.utils, self.workspace = caffe2_pb2, core, utils, workspace
        self.command = [str(doppio), "bench", "--json", f"--threads={threads}"]

    def time_doppio(self, *arguments: object) -> float:
        result = subprocess.run(
            [*self.command, *map(str, arguments)], capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            raise SystemExit(result.stderr)
        return json.loads(result.stdout)["median_ms"]

    def time_caffe2(self, net: Any, inputs: dict[str, Any]) -> float:
        """The median of runs over about half a second. Short runs are timed in groups, inside Caffe2."""
        for name, array in inputs.items():
            self.workspace.FeedBlob(name, array)
        for name in net.external_input:
            self.workspace.CreateBlob(name)
        net.name = "timed"
        self.workspace.C.create_net(net.SerializeToString(), True)
        overwrites = any(name in inputs for op in net.op for name in op.output) and len(net.op) > 1

        def run(repeats: int) -> float:
            for name, array in inputs.items() if overwrites else ():
                self.workspace.FeedBlob(name, array)
            start = time.perf_counter()
            self.workspace.C.run_net("timed", repeats, False)
            return (time.perf_counter() - start) / repeats

        run(1)
        once = run(1)
        repeats = 1 if overwrites else max(int(0.002 / once), 1)
        return 1000 * statistics.median(run(repeats) for _ in range(max(int(0.5 / (once * repeats)), 3)))

    def on_model(self, folder: Path) -> tuple[float, float]:
        from google.protobuf import text_format

        self.workspace.ResetWorkspace()
        self.workspace.C.run_net_once((folder / "init.pb").read_bytes())
        tensors = self.protos.TensorProtos.FromString((folder / "inputs.pb").read_bytes())
        inputs = {tensor.name: self.utils.Caffe2TensorToNumpyArray(tensor) for tensor in tensors.protos}
        for tensor in tensors.protos:
            if tensor.data_type == tensor.INT32:  # which Caffe2's own reader widens
                inputs[tensor.name] = inputs[tensor.name].astype("int32")
        theirs = self.time_caffe2(
            text_format.Parse((folder / "net.pbtxt").read_text(), self.protos.NetDef()), inputs
        )
        self.workspace.ResetWorkspace()
        return self.time_doppio(
            folder / "net.pbtxt", "--init", folder / "init.pb", "--inputs", folder / "inputs.pb"
        ), theirs

    def on_operator(self, workload: Workload) -> tuple[float, float]:
        inputs = {f"x{index}": array for index, array in enumerate(workload.inputs)}
        outputs = workload.output_names
        net = self.protos.NetDef(
            op=[self.core.CreateOperator(workload.op, list(inputs), outputs, **workload.args)]
        )
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            ours = self.protos.NetDef(op=net.op, external_output=outputs)
            # What is updated in place is state that an init net makes, as in Caffe2.
            state = self.protos.NetDef()
            fed = dict(inputs)
            if "x0" in outputs:
                state.op.append(self.core.CreateOperator("ConstantFill", [], "x0", shape=fed.pop("x0").shape))
                (folder / "init").write_bytes(state.SerializeToString())
            (folder / "net").write_bytes(ours.SerializeToString())
            for blob, array in fed.items():
                np.save(folder / blob, array)
            options = [f"--input={blob}={folder / blob}.npy" for blob in fed] + [
                f"--init={folder / 'init'}"
            ] * len(state.op)
            milliseconds = self.time_doppio(folder / "net", *options)
        self.workspace.ResetWorkspace()
        return milliseconds, self.time_caffe2(net, inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs="*", type=Path, help="models, each with net.pbtxt, init.pb and inputs.pb"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="they take turns, and each one's best counts")
    parser.add_argument("--match", default="", help="a regular expression for the operators")
    parser.add_argument("--doppio", type=Path, default=Path(__file__).parent.parent / "build/bin/doppio")
    options = parser.parse_args()
    race = Race(options.doppio, options.threads)
    speedups: list[float] = []

    def best(run: Callable[[Any], tuple[float, float]], subject: object) -> tuple[float, float]:
        ours, theirs = zip(*(run(subject) for _ in range(options.rounds)))
        return min(ours), min(theirs)

    def report(name: str, *races: tuple[float, float]) -> None:
        speedups.extend(theirs / ours for ours, theirs in races)
        print(
            f"| {name} | {' | '.join(f'{ours:.3g} | {theirs / ours:.2f}' for ours, theirs in races)} |",
            flush=True,
        )

    if options.folders:
        print("| Model | ms | speed-up |\n|---|--:|--:|")
        for folder in options.folders:
            report(folder.name, best(race.on_model, folder))
    else:
        print("| Operator | small: ms | speed-up | large: ms | speed-up |\n|---|--:|--:|--:|--:|")
        for small, large in zip(workloads(1), workloads(100)):
            if re.search(options.match, small.name):
                report(small.name, best(race.on_operator, small), best(race.on_operator, large))
    mean = statistics.geometric_mean(speedups)
    print(f"\nSpeed-up: {mean:.2f} (geometric mean), and at least {min(speedups):.2f}")


if __name__ == "__main__":
    main()
