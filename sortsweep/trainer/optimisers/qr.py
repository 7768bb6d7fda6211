"""The orthonormal factors of many small matrices at once."""

import torch
from torch import Tensor


def orthonormal_factors(matrices: Tensor) -> Tensor:
    """Return the Q of the QR factorisation of each square matrix in (count, side, side)."""
    if matrices.is_cuda:
        return batched_householder(matrices)
    return torch.linalg.qr(matrices).Q


def batched_householder(matrices: Tensor) -> Tensor:
    """Compute the Q of `torch.linalg.qr` with batched kernels only.

    On CUDA, `torch.linalg.qr` finds the reflectors of all matrices at once, but multiplies them out one matrix at a
    time. With the reflectors as the columns of V and their scales on the diagonal of D, that product is

        Q = I - V (I + D U)⁻¹ D Vᵀ,  where U is the part of VᵀV above its diagonal.
    """
    packed, scales = torch.geqrf(matrices)
    identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
    reflectors = packed.tril(-1) + identity
    scaled = scales[:, :, None] * reflectors.mT
    # The solver reads only the part above the diagonal, and takes the diagonal to be 1.
    solved = torch.linalg.solve_triangular(scaled @ reflectors, scaled, upper=True, unitriangular=True)
    return identity - reflectors @ solved
