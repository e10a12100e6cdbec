"""What the kinds of random cases are written with."""

from dataclasses import dataclass, field

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import core

DRAWS = {}


def kind(make):
    DRAWS[make.__name__] = make
    return make


@dataclass
class Case:
    net: caffe2_pb2.NetDef
    inputs: dict
    tolerance: dict = field(default_factory=lambda: {"rtol": 2e-4, "atol": 1e-4})


def op(name, inputs, outputs, **args):
    """Arguments that are None are left out."""
    return core.CreateOperator(name, inputs, outputs, **{k: v for k, v in args.items() if v is not None})


def net(ops, outputs, **fields):
    return caffe2_pb2.NetDef(op=ops, external_output=outputs, **fields)


def single(name, inputs, outputs=1, **args):
    named = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    return Case(net([op(name, list(named), names, **args)], names), named)


class Draw:
    def __init__(self, rng):
        self.rng = rng

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def real(self, low, high):
        return float(self.rng.uniform(low, high))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def maybe(self, value):
        return self.pick(value, None)

    def flag(self):
        return self.pick(0, 1, None)

    def size(self):
        """Now and then wider than a strip."""
        return self.pick(1, 2, 3, 5, 8, 17, 40, 300)

    def dims(self, least=1, most=4):
        dims = [self.int(1, 5) for _ in range(self.int(least, most))]
        if dims:
            dims[self.int(0, len(dims) - 1)] = self.size()
        return dims

    def axis(self, dims):
        return self.int(-len(dims), len(dims) - 1)

    def normal(self, *dims):
        return self.rng.standard_normal(dims).astype("float32")

    def uniform(self, low, high, *dims):
        return self.rng.uniform(low, high, dims).astype("float32")

    def ints(self, low, high, *dims, dtype="int32"):
        return self.rng.integers(low, high + 1, dims).astype(dtype)

    def indices(self, size, *dims):
        return self.ints(0, size - 1, *dims, dtype=self.pick("int32", "int64"))

    def bools(self, *dims):
        return self.ints(0, 1, *dims, dtype="bool")

    def lengths(self):
        return self.ints(0, self.pick(2, 9, 300), self.int(1, 6))
