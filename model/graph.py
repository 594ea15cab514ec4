"""The two ways in which nodes hear from their neighbours, for small, sparse and crowded graphs.

A sender that was never observed in the window sends nothing.
"""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from msgode.model.window import Edges, Ints

DENSE_NODES = 12
PAIRWISE_NODES = 24
ATTENTION_WINDOW = 8.0
_SILENT = -1e4


class Graph(Protocol):
    def messages(self, heard: Tensor, said: Tensor) -> Tensor:
        """Sum relu(heard_i + said_j) over each node's incoming edges, by kind: [P, B, N, kinds, M] to [P, B, N, M]."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor, ages: Tensor) -> Tensor:
        """Let each sample [P, B, N, K, D] attend to its own node's samples and to its neighbours' (eq. 2 and 5).

        Of a neighbour's, the k-th newest sees only the k-th newest, so an edge costs K products and not K squared.
        `ages` [B, N, K] is in frames, and NaN for a sample that does not exist.
        """


def build_graph(edges: Sequence[Edges], kinds: tuple[str, ...], present: Tensor) -> Graph:
    """The graph of a batch, given each window's edges and which nodes [B, N] it observed."""
    nodes = present.shape[1]
    if nodes > PAIRWISE_NODES and all(links is None for links in edges):
        return MeanField(present)
    table_of = _small_table if nodes <= DENSE_NODES else _large_table
    tables = [table_of(links, kinds, nodes) for links in edges]
    rows = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    table = torch.from_numpy(np.column_stack([rows, np.concatenate(tables)])).to(present.device)
    table = table[present[table[:, 0], table[:, 1]]]
    if nodes <= DENSE_NODES:
        return DenseGraph(table, len(edges), nodes, len(kinds))
    return SparseGraph(table, len(edges), nodes, len(kinds))


def _table(edges: Edges, kinds: tuple[str, ...], nodes: int) -> Ints:
    """[E, 3]: source, target and kind. A kind that the mode never met counts as its commonest."""
    if edges is None:
        edges = tuple((*pair, "") for pair in permutations(range(nodes), 2)) if nodes <= PAIRWISE_NODES else ()
    slots = {kind: slot for slot, kind in enumerate(kinds)}
    rows = {(source, target, slots.get(kind, 0)) for source, target, kind in edges}
    return np.array(sorted(rows), np.int64).reshape(-1, 3)


_small_table = lru_cache(maxsize=4096)(_table)
_large_table = lru_cache(maxsize=8)(_table)


def _nearness(receivers: Tensor, senders: Tensor) -> Tensor:
    """An attention bias [..., I, J] that fades with time apart and shuts out samples beyond the window."""
    return _fading(receivers[..., :, None] - senders[..., None, :])


def _fading(apart: Tensor) -> Tensor:
    apart = apart.abs()
    return torch.where(apart < ATTENTION_WINDOW, -apart / 4, _SILENT)


class DenseGraph:
    """All pairs at once, which is quickest for a few nodes."""

    def __init__(self, table: Tensor, windows: int, nodes: int, kinds: int) -> None:
        window, source, target, kind = table.T
        self._links = torch.zeros(windows, nodes, nodes, kinds, 1, device=table.device)
        self._links[window, target, source, kind] = 1

    def messages(self, heard: Tensor, said: Tensor) -> Tensor:
        pairs = (heard[:, :, :, None] + said[:, :, None]).relu_()
        return (pairs * self._links).flatten(3, 4).sum(3)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, ages: Tensor) -> Tensor:
        _, nodes, samples = ages.shape
        own, rank = (torch.eye(size, dtype=torch.bool, device=ages.device) for size in (nodes, samples))
        linked = (self._links.amax((3, 4)) > 0)[:, :, None, :, None] & rank[:, None] | own[:, None, :, None]
        bias = _nearness(ages.flatten(1), ages.flatten(1)).view(-1, nodes, samples, nodes, samples)
        bias = (bias + ~linked * 2 * _SILENT).view(1, -1, nodes * samples, nodes * samples)
        flat = query.flatten(2, 3), key.flatten(2, 3), value.flatten(2, 3)
        return scaled_dot_product_attention(*flat, attn_mask=bias).reshape(query.shape)


class SparseGraph:
    """One row per edge, so the cost is linear in the edges."""

    def __init__(self, table: Tensor, windows: int, nodes: int, kinds: int) -> None:
        # Imported here because it takes seconds and 150 MB that small graphs never need.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            from torch_geometric.utils import coalesce, scatter

        self._scatter = scatter
        window, source, target, kind = table.T
        source, self._target = window * nodes + source, window * nodes + target
        self._said, self._heard = source * kinds + kind, self._target * kinds + kind
        self._rows = windows * nodes
        self._pairs = coalesce(torch.stack([source, self._target])[:, source != self._target], num_nodes=self._rows)
        self._hears = self._pairs[1].bincount(minlength=self._rows) > 0

    def messages(self, heard: Tensor, said: Tensor) -> Tensor:
        pairs = heard.flatten(1, 3).index_select(1, self._heard) + said.flatten(1, 3).index_select(1, self._said)
        summed = pairs.new_zeros(len(pairs), self._rows, pairs.shape[-1]).index_add_(1, self._target, pairs.relu_())
        return summed.view(*heard.shape[:3], -1)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, ages: Tensor) -> Tensor:
        (source, target), shape, ages = self._pairs, query.shape, ages.flatten(0, 1)
        query, key, value = (part.flatten(1, 2).contiguous() for part in (query / shape[-1] ** 0.5, key, value))
        own = query @ key.mT + _nearness(ages, ages)
        others = (query.index_select(1, target) * key.index_select(1, source)).sum(-1)
        others = others + _fading(ages[target] - ages[source])
        # One softmax over both sets of scores.
        peak = self._scatter(others.detach(), target, dim=1, dim_size=self._rows, reduce="max")
        peak = peak.where(self._hears[:, None], -torch.inf).maximum(own.detach().amax(-1))
        own, others = (own - peak[..., None]).exp(), (others - peak.index_select(1, target)).exp()
        mixed: Tensor = (own @ value).index_add_(1, target, others[..., None] * value.index_select(1, source))
        total: Tensor = own.sum(-1).index_add_(1, target, others)
        return (mixed / total[..., None]).view(shape)


class MeanField:
    """Many nodes and no given graph: each hears the average of all, since all pairs would cost N squared."""

    def __init__(self, present: Tensor) -> None:
        self._shares = (present / present.sum(1, keepdim=True).clamp(min=1))[:, :, None, None]

    def _average(self, rows: Tensor) -> Tensor:
        return (rows * self._shares).sum(2, keepdim=True)

    def messages(self, heard: Tensor, said: Tensor) -> Tensor:
        return (heard + self._average(said))[:, :, :, 0].relu()

    def attend(self, query: Tensor, key: Tensor, value: Tensor, ages: Tensor) -> Tensor:
        key, value = (torch.cat([own, self._average(own).expand_as(own)], 3) for own in (key, value))
        others = ages.nanmean(1, keepdim=True).expand_as(ages)
        return scaled_dot_product_attention(query, key, value, _nearness(ages, torch.cat([ages, others], 2)))
