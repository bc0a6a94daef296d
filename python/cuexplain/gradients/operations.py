"""Which rule each of torch's operations takes, and larger operations in terms of those."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cuexplain.gradients.rules import Tensor


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These read only the shape of their argument.
SHAPE_ONLY = _names(
    "empty_like zeros_like ones_like full_like new_empty new_empty_strided new_zeros new_ones "
    "new_full"
)
RESHAPES = _names(
    "view _unsafe_view _reshape_alias reshape squeeze unsqueeze alias detach clone lift_fresh "
    "_to_copy"
)
# Affine in all their tensors at once.
LINEAR = _names(
    "t transpose permute expand slice select diagonal unfold cat stack repeat flip roll tril triu "
    "add sub rsub neg sum mean cumsum trace diag_embed constant_pad_nd im2col col2im "
    "pixel_shuffle pixel_unshuffle channel_shuffle slice_scatter select_scatter "
    "avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d "
    "reflection_pad1d reflection_pad2d reflection_pad3d "
    "replication_pad1d replication_pad2d replication_pad3d "
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d "
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d "
    "upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d"
)
# torch may register decompositions of these, which depend on its version and on what is imported.
KEPT_WHOLE = LINEAR | {"native_batch_norm"}
# Linear as long as the positions that they read or write are constant.
INDEXING = _names("index index_select gather index_put index_add scatter_add where")
PRODUCTS = _names("mul mm bmm mv dot convolution _convolution")
# Beside those that torch tags as pointwise, which differ between its versions.
ELEMENTWISE = _names(
    "elu celu selu gelu silu mish softplus hardtanh hardsigmoid hardswish hardshrink softshrink "
    "leaky_relu threshold log_sigmoid_forward _prelu_kernel floor_divide heaviside"
)
# How many axes each one pools.
MAX_POOLS = {
    "max_pool2d_with_indices": 2,
    "max_pool3d_with_indices": 3,
    "adaptive_max_pool2d": 2,
    "adaptive_max_pool3d": 3,
}


def _axes(x: Tensor, dim: Any) -> list[int]:
    axes = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
    return [axis % x.ndim for axis in axes]


def _over_last_axis(reduce: Callable[[Tensor], Tensor], x: Tensor, dim: Any, keep: bool) -> Tensor:
    axes = _axes(x, dim)
    others = [axis for axis in range(x.ndim) if axis not in axes]
    result = reduce(x.permute(*others, *axes).flatten(len(others)))
    return result.reshape(
        [n if a in others else 1 for a, n in enumerate(x.shape) if keep or a in others]
    )


def last_axis_max(x: Tensor) -> Tensor:
    return x.amax(-1, keepdim=True)


def last_axis_logsumexp(x: Tensor) -> Tensor:
    return x.logsumexp([-1], keepdim=True)


def _max(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    if torch.is_tensor(dim):
        return torch.maximum(x, dim)
    return _over_last_axis(last_axis_max, x, dim, keepdim)


def _min(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return torch.minimum(x, dim) if torch.is_tensor(dim) else -_max(-x, dim, keepdim)


def _logsumexp(x: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    return _over_last_axis(last_axis_logsumexp, x, dim, keepdim)


def _variance(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    axes = _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return (x - x.mean(axes, keepdim=True)).pow(2).sum(axes, keepdim=keepdim) / count


def _norm(x: Tensor, order: Any = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
    if order == math.inf:
        return _max(x.abs(), dim, keepdim)
    return x.abs().pow(order).sum(_axes(x, dim), keepdim=keepdim).pow(1 / order)


def _rms_scaled(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    return x * (x.pow(2).mean(list(axes), keepdim=True) + eps).rsqrt()


def _standardized(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    return _rms_scaled(x - x.mean(list(axes), keepdim=True), axes, eps)


def _affine(x: Tensor, weight: Tensor, bias: Tensor, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _channels(x: Tensor) -> list[int]:
    return [-1] + [1] * (x.ndim - 2)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Tensor:
    return _affine(_standardized(x, range(-len(shape), 0), eps), weight, bias, shape)


def _rms_norm(x: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> Tensor:
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    return _affine(_rms_scaled(x, range(-len(shape), 0), eps), weight, None, shape)


def _group_norm(x: Tensor, weight: Any, bias: Any, *sizes_and_eps: Any) -> Tensor:
    *_, groups, eps = sizes_and_eps
    normal = _standardized(x.reshape(len(x), groups, -1), [2], eps).reshape(x.shape)
    return _affine(normal, weight, bias, _channels(x))


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Tensor:
    own_statistics, _, eps = rest
    if own_statistics:  # instance norm arrives this way
        normal = _standardized(x, [0, *range(2, x.ndim)], eps)
        return _affine(normal, weight, bias, _channels(x))
    factor = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return _affine(x - mean.reshape(_channels(x)), factor, bias, _channels(x))


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    half = x.shape[dim] // 2
    return x.narrow(dim, 0, half) * x.narrow(dim, half, half).sigmoid()


def _rrelu(x: Tensor, noise: Any, lower: float = 1 / 8, upper: float = 1 / 3, *rest: Any) -> Any:
    if rest and rest[0]:
        return NotImplemented  # in training its slopes are random
    return torch.nn.functional.leaky_relu(x, (lower + upper) / 2)


def _add_product(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return (a @ b) * alpha + bias * beta if beta else (a @ b) * alpha


def _gates(inputs: Tensor, hidden: Tensor, biases: Sequence[Any], count: int) -> list[Any]:
    biases = [*biases, None, None]
    return [
        _affine(x, None, b, [-1]).chunk(count, 1)
        for x, b in zip((inputs, hidden), biases, strict=False)
    ]


def _lstm_cell(inputs: Tensor, hidden: Tensor, cell: Tensor, *biases: Any) -> Any:
    admit, forget, new, show = map(torch.add, *_gates(inputs, hidden, biases, 4))
    cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru_cell(inputs: Tensor, hidden: Tensor, state: Tensor, *biases: Any) -> Tensor:
    ours, theirs = _gates(inputs, hidden, biases, 3)
    new = (ours[2] + (ours[0] + theirs[0]).sigmoid() * theirs[2]).tanh()
    return (state - new) * (ours[1] + theirs[1]).sigmoid() + new


def _quotient(a: Tensor, b: Tensor, rounding_mode: str | None = None) -> Any:
    return NotImplemented if rounding_mode else a * b.reciprocal()


def _masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return torch.where(mask, value if torch.is_tensor(value) else x.new_full((), value), x)


# Each gives the first outputs of the operation that it stands for, or NotImplemented.
REWRITES: dict[str, Callable[..., Any]] = {
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "_fused_rms_norm": _rms_norm,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
    "_log_softmax": lambda x, dim, half_to_float: x - _logsumexp(x, dim, True),
    "logsumexp": _logsumexp,
    "amax": _max,
    "max": _max,
    "amin": _min,
    "min": _min,
    "var": _variance,
    "std": lambda *args, **options: _variance(*args, **options).sqrt(),
    "linalg_vector_norm": _norm,
    "glu": _glu,
    "rrelu_with_noise": _rrelu,
    "addmm": _add_product,
    "addmv": _add_product,
    "baddbmm": _add_product,
    "addcmul": lambda x, a, b, value=1: x + a * b * value,
    "addcdiv": lambda x, a, b, value=1: x + a / b * value,
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "masked_fill": _masked_fill,
    "copy": lambda target, source, *_: source.to(target.dtype).expand(target.shape),
    "fill": lambda target, value: torch.zeros_like(target) + value,
    "zero": torch.zeros_like,
}

# Element-wise operations on two varying tensors, in terms of one.
PAIR_REWRITES: dict[str, Callable[..., Any]] = {
    "div": _quotient,
    "maximum": lambda a, b: b + (a - b).relu(),
    "minimum": lambda a, b: a - (a - b).relu(),
    "logaddexp": lambda a, b: _logsumexp(torch.stack(torch.broadcast_tensors(a, b), -1), -1),
    "gt": lambda a, b: a - b > 0,
    "ge": lambda a, b: a - b >= 0,
    "lt": lambda a, b: a - b < 0,
    "le": lambda a, b: a - b <= 0,
}

# Truth values are replayed as the numbers 0 and 1.
LOGIC_REWRITES: dict[str, Callable[..., Any]] = {
    "bitwise_not": lambda a: a == 0,
    "bitwise_and": torch.mul,
    "logical_and": torch.mul,
    "bitwise_or": lambda a, b: ~(~a & ~b),
    "logical_or": lambda a, b: ~(~a & ~b),
}
