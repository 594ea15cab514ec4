"""The masked relational graph ODE (the paper's section 3.4, eq. 11 and 12)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import silu
from torchdiffeq import odeint

from msgode.model.backbone import Backbone, Layers
from msgode.model.graph import Graph


def generate(
    backbone: Backbone, layers: Layers, graph: Graph, state: Tensor, identity: Tensor, leads: Tensor
) -> Tensor:
    """Integrate `state` [P, rows, S] and read it `leads` [B, N, H] frames ahead, as [P, rows, H, S]."""
    modes, (windows, nodes, _) = len(state), leads.shape
    bias = layers["field"].bias + layers["identity"](identity)
    sizes = [backbone.width, backbone.kinds * backbone.message, backbone.kinds * backbone.message]
    by_kind = (modes, windows, nodes, backbone.kinds, backbone.message)

    def field(_: Tensor, now: Tensor) -> Tensor:
        # A message is relu(a_i + b_j), so the linear work is done once per node, not once per edge.
        own, heard, said = torch.split(torch.baddbmm(bias, now, layers["field"].weight), sizes, -1)
        received = graph.messages(heard.view(by_kind), said.view(by_kind)).flatten(1, 2)
        hidden = silu(own + layers["received"](received * 0.25))
        return layers["velocity"](silu(layers["update"](hidden)))

    # The solver shares one time grid over the batch. So it runs on whole steps, and each node reads between them.
    position = leads.flatten(0, 1).clamp(min=0) / backbone.solver_step
    steps = max(1, math.ceil(float(position.max()) - 1e-3))
    knots = torch.arange(steps + 1, dtype=state.dtype, device=state.device)
    path: Tensor = odeint(field, state, knots, method=backbone.solver)
    shares = (1 - (position.clamp(max=steps)[..., None] - knots).abs()).relu()
    return shares @ path.permute(1, 2, 0, 3)
