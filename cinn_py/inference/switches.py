"""The methods of `Config` that choose among Paddle's passes, executors and devices.

Those for passes and executors change nothing, though their getters report what was set. Those that ask for another
device are refused.
"""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from cinn_py.errors import UnsupportedError
from cinn_py.inference.tensor import PrecisionType

T = TypeVar("T")


def _ignored(self: object, *arguments: Any, **options: Any) -> None:
    """Accepted, and changes nothing."""


def _setter(flag: str, default: bool = True) -> Callable[..., None]:
    def set_flag(self: "Switches", x: object = default) -> None:
        self._flags[flag] = bool(x)

    return set_flag


def _getter(flag: str, default: bool = False) -> Callable[["Switches"], bool]:
    return lambda self: self._flags.get(flag, default)


def _constant(value: T) -> Callable[[object], T]:
    return lambda self: value


def _refused(device: str) -> Callable[..., NoReturn]:
    def refuse(self: object, *arguments: Any, **options: Any) -> NoReturn:
        raise UnsupportedError(
            f"cinn_py.inference runs only on the CPU, and this Config asks for {device}; "
            "choose the CPU in the application's settings, or use Paddle itself"
        )

    return refuse


class PassBuilder:
    """Paddle's list of passes, which is always empty here."""

    append_pass = append_analysis_pass = insert_pass = delete_pass = set_passes = turn_on_debug = _ignored

    def all_passes(self) -> list[str]:
        return []

    analysis_passes = all_passes
    debug_string = _constant("")


class Switches:
    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self) -> None:
        self._flags: dict[str, bool] = {}

    # Passes, executors and logging.
    switch_ir_optim, ir_optim = _setter("ir_optim"), _getter("ir_optim", True)
    enable_new_ir, new_ir_enabled = _setter("new_ir"), _getter("new_ir")
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _ignored, _constant(False)
    switch_specify_input_names, specify_input_name = _setter("input_names"), _getter("input_names")
    disable_glog_info, glog_info_disabled = _setter("is_quiet"), _getter("is_quiet")
    delete_pass = enable_custom_passes = switch_ir_debug = set_optimization_level = _ignored
    enable_new_executor = enable_cinn = enable_memory_optim = enable_profile = _ignored
    enable_save_optim_model = use_optimized_model = set_optim_cache_dir = _ignored

    def pass_builder(self) -> PassBuilder:
        return PassBuilder()

    # Paddle's other engines for the CPU. Lower precision is a permission, so the model's own dtypes satisfy it.
    enable_onednn = enable_mkldnn = _setter("onednn")
    disable_onednn = disable_mkldnn = _setter("onednn", False)
    onednn_enabled = mkldnn_enabled = _getter("onednn", True)
    set_onednn_cache_capacity = set_mkldnn_cache_capacity = set_onednn_op = set_mkldnn_op = _ignored
    disable_onednn_fc_passes = disable_mkldnn_fc_passes = _ignored
    enable_onednn_bfloat16 = enable_mkldnn_bfloat16 = set_bfloat16_op = _ignored
    enable_onednn_int8 = enable_mkldnn_int8 = _ignored
    enable_onnxruntime = disable_onnxruntime = enable_ort_optimization = enable_openvino_engine = _ignored
    onednn_int8_enabled = mkldnn_int8_enabled = onnxruntime_enabled = openvino_engine_enabled = _constant(False)

    # Other devices.
    enable_use_gpu = _refused("a GPU")
    enable_tensorrt_engine = enable_tensorrt_dla = _refused("TensorRT")
    enable_tuned_tensorrt_dynamic_shape = collect_shape_range_info = _refused("TensorRT's ranges of shapes")
    enable_xpu = _refused("an XPU")
    enable_ipu = _refused("an IPU")
    enable_custom_device = _refused("a custom device")

    # Their settings, which have no effect in Paddle either while the device is off.
    disable_gpu = enable_low_precision_io = exp_enable_use_cutlass = exp_sparse_conv_using_buffer = _ignored
    exp_enable_mixed_precision_ops = exp_disable_mixed_precision_ops = _ignored
    set_trt_dynamic_shape_info = set_tensorrt_optimization_level = mark_trt_engine_outputs = _ignored
    enable_tensorrt_explicit_quantization = enable_tensorrt_inspector = _ignored
    enable_tensorrt_memory_optim = enable_tensorrt_varseqlen = exp_specify_tensorrt_subgraph_precision = _ignored
    exp_disable_tensorrt_ops = exp_disable_tensorrt_subgraph = exp_disable_tensorrt_dynamic_shape_ops = _ignored
    set_xpu_config = set_xpu_device_id = set_ipu_config = set_ipu_custom_info = load_ipu_config = _ignored
    use_gpu = use_xpu = tensorrt_engine_enabled = tensorrt_dla_enabled = _constant(False)
    tensorrt_dynamic_shape_enabled = tuned_tensorrt_dynamic_shape = trt_allow_build_at_runtime = _constant(False)
    tensorrt_explicit_quantization_enabled = tensorrt_inspector_enabled = tensorrt_varseqlen_enabled = _constant(False)
    shape_range_info_collected, shape_range_info_path = _constant(False), _constant("")
    gpu_device_id = xpu_device_id = _constant(0)
    fraction_of_gpu_memory_for_pool, memory_pool_init_size_mb = _constant(0.0), _constant(100)
    tensorrt_precision_mode, tensorrt_optimization_level = _constant(PrecisionType.Float32), _constant(3)
