"""One small function for each Paddle op, by family. Importing the package registers them."""

import importlib
import pkgutil

from cinn_py.runtime import model_index

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

model_index.BUILT_IN_CONVERTERS.update(model_index.CONVERTERS)


def why_missing(op_type: str) -> str:
    if "quantize" in op_type or op_type in ("weight_only_linear", "llm_int8_linear"):
        return "this kind of quantisation is not implemented; load the floating-point model, and use cinn.quantize"
    return "it has no converter"
