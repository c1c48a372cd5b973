"""The fast kernels. Each file holds one implementation: its selection rule, internal ops, cost and strategy.

To add one, write its file and name it in `IMPLEMENTATIONS`. An op that has none goes to the automatic scheduler.
"""

from cinn_py.cpu import (
    argmax,
    attention,
    canonical_forms,
    channels,
    depthwise,
    direct_conv,
    flash_attention,
    foreach,
    gemm,
    int8,
    narrow_weights,
    one_hot,
    pdist,
    requantize,
    rnn,
    sort,
    transposed_conv,
    winograd,
)

IMPLEMENTATIONS = (  # for each node, the first that applies wins
    canonical_forms.CANONICAL_FORMS,
    requantize.REQUANTIZE,
    int8.INT8_LAYERS,
    narrow_weights.NARROW_WEIGHTS,
    depthwise.BANDED_DEPTHWISE,
    depthwise.DEPTHWISE,
    flash_attention.FLASH_ATTENTION,
    attention.ATTENTION,
    gemm.GEMM,
    winograd.WINOGRAD,
    direct_conv.DIRECT_CONV,
    transposed_conv.TRANSPOSED_CONV,
    sort.SORT,
    argmax.ARGMAX,
    channels.CHANNELS,
    one_hot.ONE_HOT,
    pdist.PDIST,
    rnn.RNN,
    foreach.FOREACH,
)
