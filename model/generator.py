"""The masked relational graph ODE (the paper's section 3.4, eq. 11 and 12)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad, silu
from torchdiffeq._impl.odeint import SOLVERS

from msgode.model.backbone import Backbone, Layers
from msgode.model.translator import Inputs


def generate(backbone: Backbone, layers: Layers, inputs: Inputs, state: Tensor, identity: Tensor) -> Tensor:
    """Integrate `state` [P, rows, S] and read it at each lead, as [P, rows, H, S]."""
    windows, nodes, _, knots = inputs.reading.shape
    first, second, update, velocity = (layers[name] for name in ("field", "received", "update", "velocity"))
    sizes = [backbone.width, backbone.kinds * backbone.message, backbone.kinds * backbone.message]
    bias = first.bias + pad(second.bias, (0, 2 * sizes[1])) + layers["identity"](identity)
    by_kind = (len(state), windows, nodes, backbone.kinds, backbone.message)

    def field(_: float, now: Tensor, **__: object) -> Tensor:
        # A message is relu(a_i + b_j), so the linear work is done once per node, not once per edge.
        own, heard, said = torch.baddbmm(bias, now, first.weight).split_with_sizes(sizes, -1)
        received = inputs.graph.messages(heard.view(by_kind), said.view(by_kind))
        return velocity(silu(update(silu(torch.baddbmm(own, received, second.weight)))))

    path = integrate(field, state, knots - 1, backbone.solver)
    return inputs.reading.flatten(0, 1) @ torch.stack(path, 2)


def integrate(field: Callable[..., Tensor], state: Tensor, steps: int, method: str) -> list[Tensor]:
    """What `odeint` gives at the times 0 to `steps`, from the same solver.

    Its own loop compares times on the device. That costs half as much as the field, and no CUDA graph can hold it.
    """
    solver, path = SOLVERS[method](func=field, y0=state, atol=0), [state]
    for step in range(steps):
        path.append(path[-1] + solver._step_func(field, step, 1.0, step + 1, path[-1])[0])
    return path
