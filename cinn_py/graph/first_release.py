"""Files from the first release do not say whether an op is built in. Only these were, so this list never grows."""

_NAMES = """
abs acos acosh adaptive_avg_pool adaptive_max_pool adaptive_pool_gradient add add_product add_quotient add_scaled arange
argmax argmin argsort asin asinh atan atan2 atanh average_in_boxes avg_pool bitcast bitwise_and bitwise_not bitwise_or
bitwise_xor branch broadcast_to cast cbrt ceil celu checked_runs cholesky clip clz concat conv conv_filter_gradient
conv_transpose cos cosh cumprod cumsum define_size diagonal divide elu embedding equal erf erfc exp exp2 expm1 eye flip
floor floor_divide fmod foreach full gather_nd gelu greater greater_equal greedy_suppression grid_sample hard_sigmoid
hard_swish identity is_finite is_inf is_nan isclose lamb layout_transform leaky_relu left_shift less less_equal linspace
log log10 log1p log2 log_sigmoid log_softmax logical_and logical_not logical_or logical_right_shift logical_xor
logsumexp loop matmul matrix_decay max_pool max_pool_positions maximum minimum mish multiply negative not_equal one_hot
pad pdist pool_gradient popcount power random_fractions random_integers random_normal random_uniform reciprocal
recurrence reduce_all reduce_any reduce_max reduce_mean reduce_min reduce_prod reduce_sum relu remainder repeat
repeated_positions required reshape resize right_shift rint roll round_half_away rsqrt scatter scatter_nd scatter_slices
selu sigmoid sign silu sin sinh slice_assign softmax softplus softsign sort sqrt square standardize stretch
strided_slice subtract subtract_scaled take take_along_axis tan tanh tile top_k transpose triangular_solve tril triu
trunc unfold variable where with_sizes write_run
"""
FIRST_RELEASE_OPS = frozenset(_NAMES.split())
