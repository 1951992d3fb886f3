"""The extreme eigenvalues of a batch of symmetric matrices, from matrix-vector products."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

MatrixVectorProduct = Callable[[Tensor], Tensor]
# A random vector is nearly orthogonal to each eigenvector, so a small residual in the first steps is not convergence.
MIN_STEPS = 20
MAX_STEPS = 300


def estimate_eigenvalue_ranges(multiply: MatrixVectorProduct, template: Tensor, tolerance: float) -> Tensor:
    """The smallest and largest eigenvalue, [blocks, 2], of each block of a block-diagonal matrix.

    `multiply` takes a tensor with the shape [blocks, size], dtype and device of `template`. The Lanczos iteration
    stops when the residuals of both eigenvalues are within `tolerance` times the spectrum's width. Extreme
    eigenvalues need no reorthogonalization (Paige), so three vectors are stored. A non-finite product gives NaN.

    SciPy's `eigsh` is unsuitable: it takes one matrix, on the CPU, and its error is relative to the eigenvalue,
    which is at or near 0 here.
    """
    dtype = torch.promote_types(template.dtype, torch.float32)
    rounding_error = 8 * torch.finfo(dtype).eps
    vector = create_probe_vectors(template.shape).to(template.device, dtype)
    vector /= vector.norm(dim=1, keepdim=True)
    previous_vector = torch.zeros_like(vector)
    beta = vector.new_zeros(len(vector), 1)
    norm_estimate = torch.zeros_like(beta)
    is_active = torch.ones_like(beta, dtype=torch.bool)  # False once a block's Krylov subspace is exhausted
    alphas: list[Tensor] = []
    betas: list[Tensor] = []
    next_check_step = MIN_STEPS
    while True:
        residual = multiply(vector.to(template.dtype)).to(dtype).addcmul(beta, previous_vector, value=-1)
        alpha = (residual * vector).sum(1, keepdim=True)
        beta = _compute_row_norms(residual.addcmul_(alpha, vector, value=-1))
        if not beta.isfinite().all():
            return torch.full((len(template), 2), math.nan, dtype=torch.float64, device="cpu")
        # An inactive block repeats its first Rayleigh quotient, which changes neither extreme eigenvalue.
        alphas.append(alpha.where(is_active, alphas[0]) if alphas else alpha)
        norm_estimate = norm_estimate.maximum(alpha.abs() + beta)
        is_active = beta > rounding_error * norm_estimate
        beta = beta * is_active
        betas.append(beta)
        if len(alphas) == next_check_step or not is_active.any():
            ranges, error_bounds = _compute_extreme_ritz_values(torch.cat(alphas, 1), torch.cat(betas, 1))
            max_errors = tolerance * ranges.diff().maximum(ranges.abs().amax(1, keepdim=True))
            if next_check_step >= MAX_STEPS or (error_bounds <= max_errors).all():
                return ranges
            next_check_step += max(next_check_step // 5, 4)
        previous_vector, vector = vector, residual.div_(beta.where(is_active, math.inf))


def create_probe_vectors(shape: torch.Size) -> Tensor:
    """Standard normal values on the CPU, from a fixed seed."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")


def _compute_row_norms(rows: Tensor) -> Tensor:
    """Each row is rescaled first, because the squared curvature of a well-fitted sample underflows float32."""
    max_magnitudes = rows.abs().amax(1, keepdim=True).clamp_min(torch.finfo(rows.dtype).tiny)
    return max_magnitudes * (rows / max_magnitudes).square_().sum(1, keepdim=True).sqrt()


def _compute_extreme_ritz_values(alphas: Tensor, betas: Tensor) -> tuple[Tensor, Tensor]:
    """The extreme eigenvalues of the tridiagonal matrices, and a bound on the error of each."""
    alphas, betas = alphas.cpu().double(), betas.cpu().double()
    eigenvalues, eigenvectors = torch.linalg.eigh(alphas.diag_embed() + betas[:, :-1].diag_embed(offset=-1))
    return eigenvalues[:, [0, -1]], betas[:, -1:] * eigenvectors[:, -1, [0, -1]].abs()
