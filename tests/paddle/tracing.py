"""Export a Python function with the installed Paddle, and compile it."""

import paddle

import cinn_py as cinn


def compiled(function, folder, *specs):
    paddle.jit.save(paddle.jit.to_static(function, list(specs), full_graph=True), str(folder / "model"))
    return cinn.compile(cinn.load_paddle_model(folder), threads=1)
