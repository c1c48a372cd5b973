"""Fit a small network with LAMB. One native call computes the gradients and updates every weight in place.

python tutorials/fused_optimiser.py
"""

import numpy as np

import cinn_py as cinn

BATCH, FEATURES, HIDDEN = 256, 8, 32
BETA1, BETA2, EPSILON, DECAY, RATE = 0.9, 0.999, 1e-6, 0.01, 0.02
SHAPES = [(FEATURES, HIDDEN), (HIDDEN,), (HIDDEN, 1), (1,)]

# 1. The weights, both moments and the step count are inputs, since they are to live in our own arrays.
b = cinn.NetBuilder("training step")
x, labels = b.create_input("float32", [BATCH, FEATURES]), b.create_input("float32", [BATCH, 1])
steps = b.create_input("float32", [])
weights, firsts, seconds = ([b.create_input("float32", shape) for shape in SHAPES] for _ in range(3))

# 2. The forward and backward passes, as ordinary ops.
w1, b1, w2, b2 = weights
hidden = b.relu(b.bias_add(x @ w1, b1))
chances = b.sigmoid(b.bias_add(hidden @ w2, b2))
loss = b.binary_cross_entropy(chances, labels)
d_output = (chances - labels) / BATCH
d_hidden = b.relu_grad(b.einsum("no,ho->nh", d_output, w2), hidden)
gradients = [
    *(b.einsum("nf,nh->fh", x, d_hidden), b.bias_add_grad(d_hidden)),
    *(b.einsum("nh,no->ho", hidden, d_output), b.bias_add_grad(d_output)),
]

# 3. The optimiser. Calls take effect in order: from here on, `steps` is the new count.
b.assign_add(steps, 1)
updates, rates = [], []
for gradient, v, m, weight in zip(gradients, seconds, firsts, weights, strict=True):
    # One kernel updates both moments in place, and gives the direction.
    coefficients = BETA1, 1 - BETA1, BETA2, 1 - BETA2, EPSILON, steps, 1, DECAY
    update, _, _ = b.lamb_apply_optimizer_assign(gradient, v, m, weight, *coefficients)
    trust = b.sqrt(b.reduce_sum(b.square(weight)) / b.reduce_sum(b.square(update)))
    updates.append(update)
    rates.append(trust * RATE)
b.foreach_sub(weights, updates, alpha=b.concat(rates), inplace=True)  # one kernel for all the weights

step = cinn.compile(b.build(), outputs=[loss])
print(f"{len(step.steps)} kernels, of which the last is {step.steps[-1].kernel}")

# 4. Train. The call gives only the loss: everything else changes in the arrays that it is passed.
rng = np.random.default_rng(0)
samples = rng.standard_normal((BATCH, FEATURES), "float32")
answers = (samples[:, :1] * samples[:, 1:2] > 0).astype("float32")
count = np.zeros((), "float32")
state = [rng.standard_normal(shape, "float32") / 3 for shape in SHAPES]
state += [np.zeros(shape, "float32") for shape in SHAPES * 2]
losses = [step(samples, answers, count, *state)[0].item() for _ in range(200)]
print(f"after {count:.0f} steps, the loss has fallen from {losses[0]:.3f} to {losses[-1]:.3f}")
assert count == 200 and losses[-1] < losses[0] / 10

# 5. A call that fails its checks changes nothing.
state[-1].flags.writeable = False
try:
    step(samples, answers, count, *state)
except cinn.CinnError as error:
    print(f"{type(error).__name__}: {error}")
assert count == 200
