"""`cinn_py.inference` beside the installed `paddle.inference`."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import paddle
import paddle.inference as theirs
import pytest

import cinn_py as cinn
import cinn_py.inference as ours


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.table = paddle.nn.Linear(4, 3), paddle.nn.Embedding(5, 3)

    def forward(self, x, ids):
        y = self.linear(x) + self.table(ids)
        return y, y.argmax(1), x.sum()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("model") / "net"
    specs = [paddle.static.InputSpec([None, 4], name="x"), paddle.static.InputSpec([None], "int64", name="ids")]
    paddle.seed(0)
    paddle.jit.save(Net(), str(prefix), specs)
    return f"{prefix}.json", f"{prefix}.pdiparams"


@pytest.fixture
def predictor(files):
    return ours.create_predictor(ours.Config(*files))


def feeds(batch):
    random = np.random.default_rng(batch)
    return [random.normal(size=(batch, 4)).astype("float32"), random.integers(5, size=batch)]


def results_of(predictor, arrays):
    for name, array in zip(predictor.get_input_names(), arrays, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def assert_alike(actual, expected):
    for mine, other in zip(actual, expected, strict=True):
        if isinstance(other, np.ndarray):
            np.testing.assert_allclose(mine, other, rtol=1e-5, atol=1e-6, strict=True)
        else:
            assert mine == other


def with_handles(inference, files):
    config = inference.Config(*files)
    config.enable_mkldnn()
    config.switch_ir_optim(False)
    config.set_cpu_math_library_num_threads(2)
    yield config.prog_file(), config.params_file(), config.model_dir(), config.cpu_math_library_num_threads()
    yield config.ir_optim(), config.mkldnn_enabled(), config.use_gpu(), inference.Config(config).ir_optim()
    predictor = inference.create_predictor(config)
    yield predictor.get_input_names(), predictor.get_output_names()
    x, ids = map(predictor.get_input_handle, predictor.get_input_names())
    outputs = list(map(predictor.get_output_handle, predictor.get_output_names()))
    yield x.shape(), x.type().name, x.lod(), outputs[0].shape()
    for batch in (2, 7, 7, 1):
        data, indices = feeds(batch)
        x.reshape([9, 9])
        x.copy_from_cpu(data.ravel())
        x.reshape([batch, 4])
        ids.copy_from_cpu(indices.astype("int32" if batch == 1 else "int64"))
        data[:] = 0  # the handle has a copy
        yield predictor.run(), x.shape(), ids.type().name
        outputs[0].copy_to_cpu()[:] = 0  # and gives one
        for output in outputs:
            yield output.shape(), output.type().name
            yield output.copy_to_cpu()


def with_tensors(inference, files):
    config = inference.Config(os.path.dirname(files[0]), "net")
    yield config.prog_file(), config.params_file()
    predictor = inference.create_predictor(config).clone()
    x, ids = map(paddle.to_tensor, feeds(3))
    for result in predictor.run([x, ids]):
        yield type(result), result.name
        yield result.numpy()
    x.name, ids.name = "x", "ids"
    yield predictor.run([ids, x])[0].numpy()
    shared = x * 2
    predictor.get_input_handle("x").share_external_data(shared)
    shared.scale_(3.0)
    predictor.run()
    yield predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


@pytest.mark.parametrize("script", [with_handles, with_tensors])
def test_a_script_sees_what_it_sees_in_paddle(script, files):
    assert_alike(script(ours, files), list(script(theirs, files)))


def test_the_interface_has_paddles_names_and_values():
    def missing(name):
        return {
            member for member in set(dir(getattr(theirs, name))) - set(dir(getattr(ours, name))) if member[0] != "_"
        }

    assert set(theirs.__all__) - set(ours.__all__) == {"_get_phi_kernel_name"}
    assert missing("Config") == {"to_native_config", "xpu_config"}
    assert missing("Tensor") == {"share_external_data_by_ptr_name"}
    assert missing("Predictor") == missing("PredictorPool") == set()
    for name in ("DataType", "PlaceType", "PrecisionType"):
        assert getattr(ours, name).__members__ == {k: int(v) for k, v in getattr(theirs, name).__members__.items()}
    assert ours.get_version().splitlines()[0] == theirs.get_version().splitlines()[0]
    assert [ours.get_num_bytes_of_data_type(ours.DataType[name]) for name in ("INT64", "FLOAT16")] == [8, 2]


def test_every_way_to_name_a_model(files, predictor):
    expected = results_of(predictor, feeds(2))
    configs = [ours.Config(Path(files[0]).parent), ours.Config(), ours.Config(), ours.Config()]
    configs[1].set_model(*files)
    configs[2].set_prog_file(files[0])
    configs[2].set_params_file(files[1])
    program, weights = Path(files[0]).read_text(), bytearray(Path(files[1]).read_bytes())
    configs[3].set_model_buffer(program, len(program), weights + b"padding", len(weights))
    assert [config.model_from_memory() for config in configs] == [False, False, False, True]
    for config in configs:
        assert_alike(results_of(ours.create_predictor(config), feeds(2)), expected)


def test_a_list_of_arrays_is_read_in_place(predictor):
    x, ids = feeds(4)
    assert_alike(predictor.run([x, ids]), results_of(predictor.clone(), [x, ids]))
    x[:] = 1
    predictor.run()
    assert predictor.get_output_handle(predictor.get_output_names()[2]).copy_to_cpu() == 16


def listed_squeeze(x):
    return x[:, 1:].squeeze(1)


def whole_squeeze(x):
    return x[:, 1:].squeeze()


def running_log_sum(x):
    return paddle.logcumsumexp(x, 1)


@pytest.mark.filterwarnings("ignore:What you save is a function", "ignore:no variable in your model")
@pytest.mark.parametrize(("function", "builds"), [(listed_squeeze, 1), (whole_squeeze, 3), (running_log_sum, 4)])
def test_a_model_that_needs_sizes_gets_them_from_its_inputs(function, builds, tmp_path):
    paddle.jit.save(
        paddle.jit.to_static(function, [paddle.static.InputSpec([None, None])], full_graph=True), str(tmp_path / "net")
    )
    predictor = ours.create_predictor(ours.Config(tmp_path))
    for shape in [(3, 5), (3, 2), (4, 2), (1, 2), (3, 5)]:
        x = np.random.default_rng(0).normal(size=shape).astype("float32")
        assert_alike(predictor.run([x]), [function(paddle.to_tensor(x)).numpy()])
    assert len(predictor._builds._special) == builds


def test_threads(files, monkeypatch):
    monkeypatch.setenv("CINN_PY_THREADS", "2")
    config = ours.Config(*files)
    assert ours.create_predictor(config)._builds._general.threads == 2
    for asked, used in [(1, 1), (3, 3), (0, 1)]:
        config.set_cpu_math_library_num_threads(asked)
        assert ours.create_predictor(config).clone()._builds._general.threads == used


def test_the_predictors_of_a_pool_run_at_once(files, predictor):
    pool = ours.PredictorPool(ours.Config(*files), 3)
    expected = [results_of(predictor, feeds(index + 1)) for index in range(3)]

    def serve(index):
        for _ in range(30):
            assert_alike(results_of(pool.retrieve(index), feeds(index + 1)), expected[index])

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(serve, range(3)))
    with pytest.raises(cinn.ArgumentError, match="0 to 2, and none at 3"):
        pool.retrieve(3)


@pytest.mark.parametrize(
    ("method", "device"), [("enable_use_gpu", "a GPU"), ("enable_tensorrt_engine", "TensorRT"), ("enable_xpu", "XPU")]
)
def test_other_devices_are_refused(method, device):
    with pytest.raises(cinn.UnsupportedError, match=f"only on the CPU.*{device}"):
        getattr(ours.Config(), method)(100, 0)


def test_mistakes_are_named(files, predictor):
    def from_buffers(program, weights, extra=0):
        config = ours.Config()
        config.set_model_buffer(program, len(program) + extra, weights, len(weights))
        return ours.create_predictor(config)

    program, weights = (Path(file).read_bytes() for file in files)
    x, y = predictor.get_input_handle("x"), predictor.get_output_handle(predictor.get_output_names()[0])
    for mistake, message in [
        (predictor.run, "the input 'x' holds no data; call its copy_from_cpu"),
        (y.copy_to_cpu, "holds no data; call run"),
        (lambda: predictor.get_input_handle("z"), "its inputs are x, ids"),
        (lambda: x.copy_from_cpu([1.0]), "takes a NumPy array"),
        (lambda: x.set_lod([[0, 1]]), "LoD"),
        (lambda: predictor.run(feeds(1)[:1]), r"a list of 2 \(x, ids\), not of 1"),
        (lambda: results_of(predictor, [np.ones((2, 4)), feeds(2)[1]]), "must be float32, not float64"),
        (lambda: (x.reshape([3, 4]), predictor.run()), "call copy_from_cpu after reshape"),
        (lambda: ours.create_predictor(ours.Config()), "names no model"),
        (lambda: ours.create_predictor(theirs.Config(*files)), r"call install\(\) before"),
        (lambda: ours.Config("absent.json", files[1]), r"absent\.json does not exist"),
        (lambda: from_buffers(program, weights, extra=1), "its size cannot be"),
        (lambda: from_buffers(program[:99], weights), "<program buffer> is damaged"),
        (lambda: from_buffers(program, b""), "<weights buffer> does not fit the program"),
    ]:
        with pytest.raises(cinn.CinnError, match=message):
            mistake()
