"""Switch a script written for paddle.inference to cinn_py. Paddle need not be installed.

python tutorials/switch_from_paddle_inference.py
"""

import numpy as np

import cinn_py.inference
from cinn_py import demo


# 1. This is the script as it was written for Paddle. It could as well be a library that you cannot edit.
def classify(program_file, params_file, batches):
    from paddle.inference import Config, create_predictor

    config = Config(program_file, params_file)
    config.disable_gpu()
    config.enable_mkldnn()  # switches for Paddle's passes are accepted, and change nothing
    config.switch_ir_optim(True)
    config.set_cpu_math_library_num_threads(2)  # without this, every core is used
    predictor = create_predictor(config)

    images = predictor.get_input_handle(predictor.get_input_names()[0])
    probabilities = predictor.get_output_handle(predictor.get_output_names()[0])
    for batch in batches:
        images.reshape(batch.shape)
        images.copy_from_cpu(batch)
        predictor.run()
        yield probabilities.copy_to_cpu()


# 2. Call this before the script imports paddle.inference. In a script of your own, you can change the import instead:
#    from cinn_py.inference import Config, create_predictor
cinn_py.inference.install()

# 3. The first create_predictor compiles the model for all sizes. Later processes find the code in the cache.
samples = demo.load_samples()
files = str(demo.MODEL_PATH), str(demo.MODEL_PATH.with_suffix(".pdiparams"))
results = np.concatenate(list(classify(*files, np.split(samples.images, [1, 50]))))
np.testing.assert_allclose(results, samples.paddle_probabilities, rtol=1e-4, atol=1e-5)
print(
    f"{len(results)} digits differ from Paddle's by at most {np.abs(results - samples.paddle_probabilities).max():.1e}"
)

# 4. What cinn_py cannot do is an error, and never a silent change of device.
try:
    cinn_py.inference.Config(*files).enable_use_gpu(100, 0)
except cinn_py.UnsupportedError as error:
    print("refused:", error)
