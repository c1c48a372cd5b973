"""Everything a user can get wrong raises one of these."""


class CinnError(Exception):
    """The base of every error that cinn_py raises on purpose."""


class ArgumentError(CinnError, ValueError, TypeError):
    """An argument is missing, unknown, of the wrong type or outside its range."""


class ShapeError(CinnError, ValueError):
    """Shapes or axes do not fit the op, the other operands or the compiled model."""


class DTypeError(CinnError, TypeError):
    """A dtype is unknown, or does not fit the op, the other operands or the compiled model."""


class OutOfRangeError(CinnError, IndexError):
    """An index lies outside its tensor, or another element outside the range that its op takes."""


class AllocationError(CinnError, MemoryError):
    """A tensor is too large to allocate."""


class ScheduleError(CinnError, ValueError):
    """A schedule step was refused."""


class ModelNotFoundError(CinnError, FileNotFoundError):
    """A model's program or weights are not where the path says."""


class ModelFormatError(CinnError, ValueError):
    """A model file is damaged, or is not what its name says."""


class UnsupportedError(CinnError, NotImplementedError):
    """The request is valid, but cinn_py does not implement it."""


class TuningError(CinnError, RuntimeError):
    """Nothing can be measured: no default runs, or no machine is left."""


class RecordWarning(UserWarning):
    """A tuning record was skipped."""


class QuantizationWarning(UserWarning):
    """`quantize` changed no layer, or the weights that were asked for exceed the tolerance."""
