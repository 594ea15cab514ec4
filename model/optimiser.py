"""Adam in the eigenbasis of each layer's gradients (SOAP), on one flat tensor.

torch.optim has no such optimiser, and using it at all would load the compiler: 2 s and 130 MB.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

REFRESH_STEPS = 20
OBSERVE_STEPS = 2
# A longer side is left unrotated, since its eigenvectors would cost more than the steps that they save.
LONGEST_SIDE = 400


class Optimiser:
    """The tensor starts with matrices of the given `shapes`. The rest of it gets plain Adam."""

    def __init__(self, like: Tensor, shapes: Sequence[tuple[int, int]]) -> None:
        self._mean, self._square, self._work = like.new_zeros(3, len(like))
        """Adam's moments are held in the eigenbasis."""
        self._steps = 0
        sizes = [rows * columns for rows, columns in shapes]
        parts = self._work.split([*sizes, len(like) - sum(sizes)])
        self._layers = [_Basis(part.view(shape)) for part, shape in zip(parts[:-1], shapes, strict=True)]

    def direction(self, gradient: Tensor) -> Tensor:
        """What to subtract from the tensor, per unit of learning rate."""
        # A batch that made the ODE diverge has no finite gradient, and is as good as skipped.
        gradient = (gradient / torch.linalg.vector_norm(gradient).clamp(min=1)).nan_to_num_(0, 0, 0)
        self._steps += 1
        self._work.copy_(gradient)
        if self._steps <= REFRESH_STEPS or self._steps % OBSERVE_STEPS == 0:
            for layer in self._layers:
                layer.observe()
        if self._steps % REFRESH_STEPS == 0 or self._steps in (1, 5, 10):
            self._work.copy_(self._mean)
            for layer in self._layers:
                layer.refresh()
            self._mean.copy_(self._work)
            self._work.copy_(gradient)
        for layer in self._layers:
            layer.rotate()
        self._mean.lerp_(self._work, 0.1)
        self._square.lerp_(self._work.square_(), 0.01)
        deviation = (self._square / (1 - 0.99**self._steps)).add_(1e-16).sqrt_()
        torch.div(self._mean, deviation, out=self._work)
        for layer in self._layers:
            layer.rotate_back()
        return torch.div(self._work, 1 - 0.9**self._steps)


class _Basis:
    """The directions in which a matrix's gradient varies along each of its axes. It works in place on `matrix`."""

    def __init__(self, matrix: Tensor) -> None:
        self._matrix, self._turned, self._scratch = matrix, matrix.T, torch.empty_like(matrix)
        self._products = [matrix.new_zeros(side, side) if side <= LONGEST_SIDE else None for side in matrix.shape]
        self._bases: list[Tensor | None] = [None, None]

    def observe(self) -> None:
        rows, columns = self._products
        if rows is not None:
            rows.addmm_(self._matrix, self._turned, beta=0.98**OBSERVE_STEPS)
        if columns is not None:
            columns.addmm_(self._turned, self._matrix, beta=0.98**OBSERVE_STEPS)

    def refresh(self) -> None:
        """Find the directions anew, and carry the matrix over from the old ones."""
        self.rotate_back()
        self._bases = [None if products is None else _eigenvectors(products) for products in self._products]
        self.rotate()

    def rotate(self) -> None:
        rows, columns = self._bases
        self._between(None if rows is None else rows.T, columns)

    def rotate_back(self) -> None:
        rows, columns = self._bases
        self._between(rows, None if columns is None else columns.T)

    def _between(self, left: Tensor | None, right: Tensor | None) -> None:
        half = self._scratch.copy_(self._matrix) if left is None else torch.mm(left, self._matrix, out=self._scratch)
        if right is None:
            self._matrix.copy_(half)
        else:
            torch.mm(half, right, out=self._matrix)


def _eigenvectors(products: Tensor) -> Tensor:
    """On the host, which is quicker than a GPU at these sizes."""
    # Inputs that are always 0 give repeated eigenvalues, on which the solver can fail to converge.
    spread = products.cpu().double() + torch.linspace(1e-14, 2e-14, len(products)).diag()
    vectors: Tensor = torch.linalg.eigh(spread).eigenvectors
    return vectors.to(products)
