"""Edge-popup (the paper's appendix A.2): real scores in, a binary mask out.

A connection is a bundle of frozen strands with one score. The strongest strand is kept if the score passes the
threshold. The others pull the opposite way, each half as hard as the one before, and the score's distance from the
threshold says which of them are kept. With one strand, that is the paper's rule.
"""

import numpy as np
import torch
from torch import Tensor

from msgode.model.backbone import Backbone


def popup(scores: Tensor, backbone: Backbone, keep: float | None) -> Tensor:
    """What each connection's kept strands add up to, in units of its strongest.

    Gradients pass through the threshold unchanged (eq. 18). With `keep`, each layer keeps that share of its strongest
    strands (top-k). Without, the threshold is 0 (`fast`).
    """
    fixed = margins = scores.detach()
    if keep is not None:
        layers = torch.split(fixed, [inputs * outputs for inputs, outputs in backbone.layers().values()])
        margins = torch.cat([own - own.kthvalue(max(1, round((1 - keep) * len(own)))).values for own in layers])
    weakest = 2.0 ** (1 - backbone.strands)
    return ((margins / weakest).ceil() * weakest).clamp(weakest - 1, 1) + (scores - fixed)


def pack(sums: Tensor, backbone: Backbone) -> bytes:
    """The mask that gives those sums: a bit per strand, with all the strongest first."""
    sums = sums.detach().cpu()
    opposed = (((sums > 0).float() - sums) * 2 ** (backbone.strands - 1)).long().numpy()
    weaker = opposed >> np.arange(backbone.strands - 1)[::-1, None] & 1
    return np.packbits(np.vstack([(sums > 0).numpy(), weaker])).tobytes()


def unpack(mask: bytes, backbone: Backbone) -> Tensor:
    bits = np.unpackbits(np.frombuffer(mask, np.uint8), count=backbone.strands * backbone.size)
    strands = np.array([1, *-(0.5 ** np.arange(1, backbone.strands))], np.float32)
    return torch.from_numpy(strands @ bits.reshape(backbone.strands, -1))
