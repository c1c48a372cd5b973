"""The constants of the cost models. They were fitted on x86-64 servers, and serve every target."""

from collections.abc import Mapping
from dataclasses import field

from cinn_py.support.immutable import immutable


@immutable
class CpuModel:
    """How fast a core is. Its lanes, registers and cache sizes are in `Target`."""

    fma_ports: int = 2
    """Multiply-adds per cycle, and also loads per cycle."""
    fma_latency: int = 4
    cycles_per_load: float = 0.1
    """The time that a load takes from the multiply-adds, mostly when another thread competes for the core."""
    steps_per_tile_store: int = 3
    """Clearing and storing a tile of accumulators takes as long as this many reduction steps."""
    tail_penalty: float = 1.015
    """A tile that does not divide the GEMM needs a second copy of its code, which takes time to compile."""

    l2_cycles_per_vector: float = 1.15
    """The time for L2 to deliver a vector of the right operand. It limits tiles of one or two rows."""
    usable_l2: float = 0.75
    """The share of L2 that a block can fill before it evicts the weights."""
    l2_overflow_penalty: float = 1.05
    """The slowdown of a Winograd block whose transformed inputs fill more than half of L2."""
    fewest_banded_elements: int = 2**17
    """A smaller tensor stays in L2 anyway, so computing it in bands gains nothing."""
    conflict_stride: int = 2048
    """Rows that lie a multiple of this many bytes apart compete for the same sets of L1."""

    l3_bytes_per_cycle: float = 20
    exposed_l3_share: float = 0.3
    """The share of the time to fetch weights from L3 that arithmetic does not hide."""
    streaming_l3_share: float = 0.75
    """A kernel that touches more of L3 than this writes with non-temporal stores. Other cores use L3 too."""
    memory_bytes_per_cycle: float = 3.5
    exposed_prefetch_share: float = 0.4
    """When prefetching overlaps memory and arithmetic, this share of the shorter of the two still adds to the time."""
    fewest_rows_per_lane: int = 5
    """A GEMM block with fewer rows than this for each vector lane needs over 1.6 bytes of weights a cycle."""

    cycles_per_line: tuple[float, ...] = (1.5, 8, 30)
    """The time to write a cache line of an intermediate and read it back, if it lives in L2, in L3 or in memory."""
    cycles_per_loop: int = 10
    """The time to enter and leave an inner loop."""
    cycles_per_run: int = 100
    """The time that the hardware prefetcher needs to pick up the streams of a kernel after a jump."""

    sharing_cost: int = 4
    """How much more it costs to move an activation between cores than to prefetch a weight."""
    few_blocks_penalty: float = 1.02
    """The slowdown when Winograd has so few blocks that its threads share out the panels instead."""

    input_transform_cycles: Mapping[int, float] = field(default_factory=lambda: {1: 2, 4: 6.25, 6: 12.5, 8: 24})
    """The time to transform one line of a Winograd tile for one vector of channels, by the line's length."""
    output_transform_cycles: Mapping[int, float] = field(default_factory=lambda: {1: 2, 4: 7.5, 6: 14, 8: 25})
    cycles_per_stacked_vector: int = 4
    """The time for `stack_taps` to copy one vector, or part of one."""
    quantize_cycles_per_vector: float = 3
    """The time to scale a vector of floats, and round it to bytes."""


MODEL = CpuModel()
