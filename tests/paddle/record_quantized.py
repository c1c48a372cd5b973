"""Record small models that Paddle's own tools have quantised, in each format, with Paddle's results.

In the checkout: python -m tests.paddle.record_quantized
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("quantized_exports")
IMAGES = np.random.default_rng(0).standard_normal((5, 2, 3, 8, 8), "float32")


def network():
    import paddle
    from paddle import nn

    paddle.seed(0)
    first = [nn.Conv2D(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2D(16, 16, 3, 2, 1, groups=16), nn.ReLU6()]
    return nn.Sequential(*first, nn.Conv2D(16, 24, 1), nn.MaxPool2D(2), nn.Flatten(), nn.Linear(96, 10))


def spec():
    import paddle

    batch = IMAGES.shape[1] if paddle.framework.use_pir_api() else None  # its quantisers need fixed shapes in PIR
    return [paddle.static.InputSpec([batch, *IMAGES.shape[2:]], "float32", "x")]


def calibrated(net):
    import paddle

    for batch in IMAGES[1:]:
        net(paddle.to_tensor(batch))
    net.eval()
    return net


def save(net, prefix):
    import paddle

    paddle.jit.save(paddle.jit.to_static(net, input_spec=spec(), full_graph=True), prefix)


def observed(prefix):
    from paddle.quantization import PTQ, QuantConfig, observers

    net, tool = network(), PTQ(QuantConfig(activation=observers.AbsmaxObserver(), weight=observers.AbsmaxObserver()))
    net.eval()
    save(converted := tool.convert(calibrated(tool.quantize(net))), prefix)
    return converted


def trained(prefix):
    from paddle.quantization import QAT, QuantConfig, quanters

    quanter = quanters.FakeQuanterWithAbsMaxObserver()
    save(calibrated(QAT(QuantConfig(activation=quanter, weight=quanter)).quantize(network())), prefix)


def trained_imperatively(prefix):
    from paddle.quantization.imperative import qat, utils

    utils.fp_numpy_to_naive = lambda x: x.item() if x.size == 1 else x.tolist()  # Paddle's own fails on NumPy 2
    net, tool = network(), qat.ImperativeQuantAware(weight_quantize_type="channel_wise_abs_max")
    tool.quantize(net)
    tool.save_quantized_model(calibrated(net), prefix, input_spec=spec())


def post_training(prefix, **settings):
    import paddle
    from paddle.static.quantization import PostTrainingQuantization

    with tempfile.TemporaryDirectory() as source:
        save(network(), f"{source}/model")
        paddle.enable_static()
        tool = PostTrainingQuantization(
            paddle.static.Executor(paddle.CPUPlace()),
            source,
            model_filename="model.pdmodel",
            params_filename="model.pdiparams",
            data_loader=lambda: ({"x": batch} for batch in IMAGES[1:]),
            batch_nums=len(IMAGES) - 1,
            algo="abs_max",
            quantizable_op_type=["conv2d", "depthwise_conv2d", "matmul_v2"],
            **settings,
        )
        tool.quantize()
        tool.save_quantized_model(str(Path(prefix).parent), "model.pdmodel", "model.pdiparams")


MODELS = {
    "pir/observed": observed,
    "pir/trained": trained,
    "legacy/observed": observed,
    "legacy/trained": trained_imperatively,
    "legacy/linear_ops": lambda prefix: post_training(prefix, onnx_format=True),
    "legacy/fake_ops": post_training,
    "legacy/fake_ops_by_tensor": lambda prefix: post_training(prefix, weight_quantize_type="abs_max"),
}


def record(name):
    import paddle

    from tests.paddle.record_legacy import remove_call_stacks

    (folder := FOLDER / name).mkdir(parents=True)
    net = MODELS[name](str(folder / "model"))
    if name == "pir/observed":  # Paddle 3.3 cannot run this export itself, so the result is that of the layers
        paddle.jit.enable_to_static(False)
        result = net(paddle.to_tensor(IMAGES[0])).numpy()
    else:
        paddle.enable_static()
        executor = paddle.static.Executor(paddle.CPUPlace())
        program, (feed,), fetches = paddle.static.load_inference_model(str(folder / "model"), executor)
        (result,) = executor.run(program, feed={feed: IMAGES[0]}, fetch_list=fetches)
    np.savez_compressed(folder / "io.npz", in0=IMAGES[0], out0=result)
    (folder / "model.pdiparams.info").unlink(missing_ok=True)
    if name.startswith("legacy"):
        remove_call_stacks(folder / "model.pdmodel")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        record(sys.argv[1])
    else:
        shutil.rmtree(FOLDER, ignore_errors=True)
        for name in MODELS:  # Paddle reads the flag that chooses its format when it is imported
            flags = {"FLAGS_enable_pir_api": str(int(name.startswith("pir")))}
            subprocess.run([sys.executable, "-m", __spec__.name, name], env=os.environ | flags, check=True)
