"""Stored masks as networks that can run, several to a pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from msgode.model.backbone import EMBEDDING, layers_of, masked, rewired
from msgode.model.graph import slot_of
from msgode.model.masks import unpack
from msgode.model.mode import Parameters
from msgode.model.network import Network
from msgode.model.scaler import Scaler
from msgode.model.translator import Translator

Kinds = tuple[str, ...]


def weights_of(parameters: Parameters, kinds: Kinds) -> Tensor:
    """Laid out for these kinds of edge, whichever the mode was trained on."""
    backbone, dense = parameters.backbone, (torch.tensor(parameters.gains), torch.tensor(parameters.biases))
    weights = masked(backbone, unpack(parameters.mask, backbone), *dense)
    return rewired(backbone, weights, [slot_of(kind, parameters.data.kinds) for kind in kinds])


def assemble(
    group: Sequence[Parameters],
    kinds: Kinds,
    weigh: Callable[[Parameters, Kinds], Tensor] = weights_of,
    device: str = "cpu",
) -> Network:
    """One network for masks with the same step and sizes, their kinds of edge aside, and no clash of node names."""
    backbone, rows = replace(group[0].backbone, kinds=len(kinds)), [weigh(member, kinds) for member in group]
    nodes = max(len(member.embedding) for member in group)
    embeddings = np.zeros((len(group), nodes, EMBEDDING), np.float32)
    centres, scales = np.empty((2, len(group), nodes, backbone.features))
    for row, member in enumerate(group):
        embeddings[row, :, : member.embedding.shape[1]] = member.embedding
        centres[row], scales[row] = member.data.scaler.centre, member.data.scaler.scale
    layers = layers_of(backbone, (torch.stack(rows) if rows[1:] else rows[0][None]).to(device))
    translator = Translator(Scaler(centres, scales), kinds, group[0].data.step, backbone.solver_step)
    return Network(backbone, layers, torch.from_numpy(embeddings).to(device), translator)
