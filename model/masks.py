"""Edge-popup (the paper's appendix A.2): real scores in, a binary mask out."""

import numpy as np
import torch
from torch import Tensor

from msgode.model.backbone import Backbone


def popup(scores: Tensor, backbone: Backbone, keep: float | None) -> Tensor:
    """Threshold flat scores, and let gradients pass through the threshold unchanged (eq. 18).

    With `keep`, each layer keeps that share of its weights (top-k). Without, positive scores are kept (`fast`).
    """
    fixed = scores.detach()
    if keep is None:
        mask = (fixed > 0).to(scores.dtype)
    else:
        layers = torch.split(fixed, [inputs * outputs for inputs, outputs in backbone.layers().values()])
        mask = torch.cat([_top(layer, keep) for layer in layers])
    return mask + (scores - fixed)


def _top(scores: Tensor, share: float) -> Tensor:
    best = scores.topk(max(1, round(share * len(scores))), sorted=False).indices
    return torch.zeros_like(scores).index_fill_(0, best, 1)


def pack(mask: Tensor) -> bytes:
    return np.packbits(mask.detach().cpu().numpy() > 0).tobytes()


def unpack(bits: bytes, size: int) -> Tensor:
    return torch.from_numpy(np.unpackbits(np.frombuffer(bits, np.uint8), count=size)).float()
