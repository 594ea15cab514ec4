"""Adam in the eigenbasis of each layer's gradients (SOAP), on one flat tensor.

torch.optim has no such optimiser, and using it at all would load the compiler: 2 s and 130 MB.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

REFRESH_STEPS = 20
# A longer side is left unrotated, since its eigenvectors would cost more than the steps that they save.
LONGEST_SIDE = 400


class Optimiser:
    """The tensor starts with matrices of the given `shapes`. The rest of it gets plain Adam."""

    def __init__(self, like: Tensor, shapes: Sequence[tuple[int, int]]) -> None:
        self._mean, self._square = torch.zeros_like(like), torch.zeros_like(like)
        self._steps = 0
        self._shapes = shapes
        self._sizes = [rows * columns for rows, columns in shapes]
        self._sides = [(_Side(rows, like), _Side(columns, like)) for rows, columns in shapes]

    def direction(self, gradient: Tensor) -> Tensor:
        """What to subtract from the tensor, per unit of learning rate."""
        # A batch that made the ODE diverge has no finite gradient, and is as good as skipped.
        gradient = (gradient / torch.linalg.vector_norm(gradient).clamp(min=1)).nan_to_num_(0, 0, 0)
        self._steps += 1
        refresh = self._steps % REFRESH_STEPS == 1 or self._steps in (5, 10)
        for matrix, (rows, columns) in zip(self._matrices(gradient), self._sides, strict=True):
            rows.observe(matrix, refresh)
            columns.observe(matrix.T, refresh)
        self._mean.lerp_(gradient, 0.1)
        self._square.lerp_(self._rotate(gradient).square_(), 0.01)
        deviation = (self._square / (1 - 0.99**self._steps)).add_(1e-16).sqrt_()
        step = self._rotate(self._mean / (1 - 0.9**self._steps)).div_(deviation)
        return self._rotate(step, back=True)

    def _matrices(self, flat: Tensor) -> list[Tensor]:
        parts = torch.split(flat, [*self._sizes, len(flat) - sum(self._sizes)])
        return [part.view(shape) for part, shape in zip(parts[:-1], self._shapes, strict=True)]

    def _rotate(self, flat: Tensor, *, back: bool = False) -> Tensor:
        """In place."""
        for matrix, (rows, columns) in zip(self._matrices(flat), self._sides, strict=True):
            matrix.copy_(columns.rotate(rows.rotate(matrix.T, back).T, back))
        return flat


class _Side:
    """The directions in which a matrix's gradient varies along one of its axes."""

    def __init__(self, length: int, like: Tensor) -> None:
        self._products = like.new_zeros(length, length) if length <= LONGEST_SIDE else None
        self._basis: Tensor | None = None

    def observe(self, gradient: Tensor, refresh: bool) -> None:
        if self._products is None:
            return
        self._products.addmm_(gradient, gradient.T, beta=0.98)
        if refresh:
            # Inputs that are always 0 give repeated eigenvalues, on which the solver can fail to converge.
            products = self._products.double()
            products.diagonal().add_(torch.linspace(1e-14, 2e-14, len(products), device=products.device))
            self._basis = torch.linalg.eigh(products).eigenvectors.float()

    def rotate(self, rows: Tensor, back: bool) -> Tensor:
        return rows if self._basis is None else rows @ (self._basis.T if back else self._basis)
