"""Classifies ATen operations as the operators, functions and algorithms of Xiao (2018)."""

from torch import Tensor

from hcore_init.tracing import operations
from hcore_init.tracing.operations import OperatorCall, split_names

# Linear in each operand while the others are fixed, which is the condition of Theorem 1.
OPERATORS = (
    split_names("add addcmul col2im convolution cumsum index_add lerp mean mul neg rsub scatter_add sub sum")
    | split_names("_trilinear upsample_bicubic2d")
    | operations.MATRIX_PRODUCTS
    | operations.COPIES
    | operations.AVERAGE_POOLS
    | operations.INTERPOLATIONS
)
ALGORITHMS = (
    split_names("amax amin masked_fill masked_select max max_unpool2d max_unpool3d maximum median min minimum")
    | split_names("scatter sort topk where")
    | operations.LOOKUPS
    | operations.MAX_POOLS
)
# The second derivative is 0, so the inequality holds wherever the function is differentiable (section 5.2).
PIECEWISE_LINEAR_FUNCTIONS = split_names(
    "abs clamp clamp_max clamp_min hardsigmoid hardtanh leaky_relu _prelu_kernel relu"
)
LOSSES = split_names("binary_cross_entropy_with_logits mse_loss nll_loss_forward nll_loss2d_forward")
# Operations that are nonlinear in only one argument. A normalization is linear in its scale and shift.
NONLINEAR_ARGUMENTS = {
    "div": "other",
    "native_batch_norm": "running_var",
    "native_group_norm": "input",
    "native_layer_norm": "input",
    "_prelu_kernel": "self",
}


def is_algorithm(call: OperatorCall) -> bool:
    """Whether `call` only selects elements, or computes a mask or indices."""
    return call.operation in ALGORITHMS or not call.results[0].is_floating_point()


def get_operand_verdict(call: OperatorCall, operand: Tensor) -> str | None:
    """The verdict that `call` implies for the variables upstream of `operand`, or None if it preserves convexity."""
    if call.operation in OPERATORS or is_algorithm(call):
        return None
    nonlinear_argument = NONLINEAR_ARGUMENTS.get(call.operation)
    if call.operation == "native_batch_norm" and call.arguments["training"]:
        nonlinear_argument = "input"  # the statistics are computed from the batch
    if nonlinear_argument and operand is not call.arguments[nonlinear_argument]:
        return None
    if call.operation in PIECEWISE_LINEAR_FUNCTIONS:
        return "covered but for kinks"
    return "needs the inequality" if call.is_elementwise else "not element-wise"
