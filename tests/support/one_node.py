"""Runs ONNX models of one node, and compares results element by element."""

import numpy as np
from onnx import AttributeProto, helper

import hotshoe
from support.models import Builder, oracle


class OneNode:
    """The first `fed` operands are inputs and the others are constants. `None` leaves one out."""

    def __init__(self, op, *operands, opset=21, fed=1, types=None, **attributes):
        b, self.feed = Builder(opset), {}
        names = ["" if x is None else np.asarray(x) for x in operands]
        for index, x in enumerate(names[:fed]):
            if not isinstance(x, str):
                names[index] = b.input(f"x{index}", x.shape, x.dtype)
                self.feed[names[index]] = x
        types = types or [np.asarray(operands[0]).dtype]
        empty = [name for name, value in attributes.items() if value == []]
        given = {name: value for name, value in attributes.items() if name not in empty}
        outputs = getattr(b, op)(*names, outputs=len(types), **given)
        for name in empty:
            b.nodes[0].attribute.append(helper.make_attribute(name, [], None, AttributeProto.INTS))
        self.model = b.model(*([outputs] if len(types) == 1 else outputs), dtypes=types)

    def run(self, backend):
        return list(hotshoe.load(self.model, [backend], threads=1)(self.feed))

    def check(self, backend, *expected, rtol=1e-5, atol=0):
        """Compares with ONNX Runtime's results unless others are given."""
        expected = expected or oracle(self.model, self.feed)
        for result, wanted in zip(self.run(backend), expected, strict=True):
            with np.errstate(over="ignore"):
                wanted = np.asarray(wanted).astype(result.dtype)
            np.testing.assert_allclose(result, wanted, rtol, atol, strict=True)
