"""From a slow layer of a model to a faster model: profile, inspect, schedule, tune and verify.

python tutorials/speed_up_a_model.py [SECONDS OF TUNING]

The model embeds its inputs with a dense layer, and picks the nearest of some prototypes by city-block distance.
"""

import sys
import tempfile

import numpy as np

import cinn_py as cinn
from cinn_py import ir
from cinn_py.ops import op
from cinn_py.ops.parameters import Floats


@op
def city_block(x: Floats, prototypes: Floats) -> ir.Tensor:
    """The distance from each row of `x` to each column of `prototypes`."""
    k = ir.reduce_axis(x.shape[1], "k")
    shape = (x.shape[0], prototypes.shape[1])
    return ir.compute(shape, lambda i, j: ir.sum(abs(x[i, k] - prototypes[k, j]), k), "distance")


rng = np.random.default_rng(0)
x, weights, prototypes = (rng.normal(size=shape).astype("float32") for shape in [(250, 64), (64, 128), (128, 400)])
b = cinn.NetBuilder("nearest")
distances = b.city_block(b.relu(b.matmul(b.create_input("float32", x.shape, "x"), weights)), prototypes)
b.reduce_min(distances, [1])
program = b.build()

# 1. Find the slow kernel. The table also tells how far each is from the machine's roofline.
before = cinn.profile(program, x)
print(before, end="\n\n")

# 2. See why. This one loads both operands again for every result.
kernel = cinn.inspect(program).kernels[before.slowest()[0].number - 1]
print(kernel.loops, kernel.vectorisation, sep="\n", end="\n\n")


# 3. Schedule it yourself. The output stands for the op's result, with whatever is fused after it. Leave the sizes
#    that you would have to guess to knobs. A schedule that could change the result is refused.
@cinn.strategy(city_block)
def register_tiled(s, call, knobs, cpu):
    """Keep a tile of accumulators in registers, so that each operand that is loaded serves several."""
    (output,), (distance,) = s.outputs, call.reductions
    rows, vectors = knobs.choose("rows", [2, 1, 3, 4, 5, 6]), knobs.choose("vectors", [1, 2, 3, 4])
    i_tile, j_tile, i, j = s.tile(*s.loops(output), rows, vectors * cpu.lanes(4))
    s.parallel(i_tile)
    s.unroll(i)
    s.vectorize(j)

    s.compute_at(distance, j_tile)
    i, j, k = s.loops(distance)
    s.reorder(k, i, j)
    s.unroll(i)
    s.vectorize(j)


with tempfile.TemporaryDirectory() as folder:
    # 4. Tune the whole model. The time goes to the kernels that cost the most.
    records = f"{folder}/nearest.jsonl"
    print(cinn.tune(program, x, budget=float(sys.argv[1]) if sys.argv[1:] else 4, records=records), end="\n\n")

    # 5. Put it back, and check it against the exact, unfused build, and here against NumPy too.
    faster = cinn.compile(program, records=records)
    verification = cinn.verify(program, x, records=records)

print(verification)
assert verification
embedded = np.maximum(x @ weights, 0)
expected = [np.abs(row[:, None] - prototypes).sum(axis=0).min() for row in embedded]
np.testing.assert_allclose(faster(x)[0], expected, rtol=1e-5)
print(f"The model took {before.seconds * 1e6:.0f} us, and now takes {cinn.profile(faster, x).seconds * 1e6:.0f} us.")
