"""The two ways in which nodes hear from their neighbours, for small, sparse and crowded graphs.

Each kind of graph is a tuple of tensors with two methods:

- `messages(heard, said)` sums relu(heard_i + said_j) over each node's incoming edges, by kind. It takes
  [P, B, N, kinds, M] and gives [P, rows, M].
- `attend(query, key, value, scale)` lets each sample [P, B, N, K, D] attend to its own node's samples and to its
  neighbours' (eq. 2 and 5). Of a neighbour's, the k-th newest sees only the k-th newest, so an edge costs K products
  and not K squared.

A sender that was never observed in the window sends nothing.
"""

import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from msgode.model.kernel import In2, In3, Singles4, kernel
from msgode.model.missing import observed_mean
from msgode.model.window import Edges, Floats, Ints

DENSE_NODES = 12
PAIRWISE_NODES = 24
# In frames. Just short of a whole number, so that the rounding of times never decides.
ATTENTION_WINDOW = 7.99
_SILENT = -1e4


class DenseGraph(NamedTuple):
    """All pairs at once, which is quickest for a few nodes."""

    links: Tensor
    """[B, targets, sources, kinds, 1]"""
    bias: Tensor
    """[B, N K, N K]"""

    @staticmethod
    def of(edges: Sequence[Edges], kinds: tuple[str, ...], ages: Floats) -> "DenseGraph":
        links = np.array([_matrix(own, kinds, ages.shape[1]) for own in edges])
        links *= ~np.isnan(ages[:, None, :, :1])
        return DenseGraph(torch.from_numpy(links[..., None]), torch.from_numpy(_dense_bias(links, ages)))

    def messages(self, heard: Tensor, said: Tensor) -> Tensor:
        pairs = (heard.unsqueeze(3) + said.unsqueeze(2)).relu_() * self.links
        return pairs.view(pairs.shape[0], -1, pairs.shape[3] * pairs.shape[4], pairs.shape[5]).sum(2)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        return _attention(query.flatten(2, 3), key.flatten(2, 3), value.flatten(2, 3), self.bias, scale).view_as(query)


class SparseGraph(NamedTuple):
    """One row per edge, so the cost is linear in the edges."""

    edges: Tensor
    """[3, E]: the rows of `heard` and `said`, counted over nodes and kinds, and the target's own row."""
    pairs: Tensor
    """[2, linked pairs]: sources and targets, whatever the kinds."""
    own_bias: Tensor
    """[rows, K, K]"""
    pair_bias: Tensor
    """[linked pairs, K]"""

    @staticmethod
    def of(edges: Sequence[Edges], kinds: tuple[str, ...], ages: Floats) -> "SparseGraph":
        nodes, ages = ages.shape[1], ages.reshape(-1, ages.shape[2])
        tables = [_kept_table(own, kinds, nodes) + np.array([row, row, 0]) * nodes for row, own in enumerate(edges)]
        table = np.concatenate(tables)
        source, target, kind = table[~np.isnan(ages[table[:, 0], 0])].T
        rows = np.stack([target * len(kinds) + kind, source * len(kinds) + kind, target])
        pairs = torch.from_numpy(np.stack([source, target])[:, source != target])
        pairs = _geometric().coalesce(pairs, num_nodes=len(ages))
        senders, receivers = (ages[own].reshape(-1, 1) for own in pairs.numpy())
        biases = _nearness(ages, ages), _nearness(receivers, senders).reshape(-1, ages.shape[1])
        return SparseGraph(torch.from_numpy(rows), pairs, *map(torch.from_numpy, biases))

    def messages(self, heard: Tensor, said: Tensor) -> Tensor:
        # Rows are gathered and summed several times as fast along the first axis.
        heard, said = (own.flatten(1, 3).transpose(0, 1).contiguous() for own in (heard, said))
        pairs = (heard.index_select(0, self.edges[0]) + said.index_select(0, self.edges[1])).relu_()
        summed: Tensor = _geometric().scatter(pairs.flatten(1), self.edges[2], dim_size=len(self.own_bias))
        return summed.view(-1, *pairs.shape[1:]).transpose(0, 1)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        (source, target), shape, scatter = self.pairs, query.shape, _geometric().scatter
        query, key, value = (own.flatten(1, 2).transpose(0, 1).contiguous() for own in (query * scale, key, value))
        own = query @ key.mT + self.own_bias[:, None]
        others = (query.index_select(0, target) * key.index_select(0, source)).sum(-1) + self.pair_bias[:, None]
        # One softmax over both sets of scores. Any shift would do, if it is never far below the highest score.
        peak = own.detach().amax(-1)
        peak = peak + scatter(others.detach() - peak.index_select(0, target), target, 0, len(own), "max").relu()
        own, others = (own - peak[..., None]).exp(), (others - peak.index_select(0, target)).exp()
        mixed: Tensor = own @ value + scatter(others[..., None] * value.index_select(0, source), target, 0, len(own))
        total: Tensor = own.sum(-1) + scatter(others, target, 0, len(own))
        return (mixed / total[..., None]).transpose(0, 1).reshape(shape)


class MeanField(NamedTuple):
    """Many nodes and no given graph: each hears the average of all, since all pairs would cost N squared."""

    shares: Tensor
    """[B, N, 1, 1]"""
    bias: Tensor
    """[rows, K, 2 K]"""

    @staticmethod
    def of(ages: Floats) -> "MeanField":
        present = ~np.isnan(ages[:, :, :1, None])
        shares = (present / np.maximum(present.sum(1, keepdims=True), 1)).astype(np.float32)
        senders = np.concatenate([ages, np.broadcast_to(observed_mean(ages, 1)[:, None], ages.shape)], 2)
        bias = _nearness(ages.reshape(-1, ages.shape[2]), senders.reshape(-1, senders.shape[2]))
        return MeanField(torch.from_numpy(shares), torch.from_numpy(bias))

    def messages(self, heard: Tensor, said: Tensor) -> Tensor:
        return (heard + self._average(said))[:, :, :, 0].relu().flatten(1, 2)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        key, value = (torch.cat([own, self._average(own).expand_as(own)], 3).flatten(1, 2) for own in (key, value))
        return _attention(query.flatten(1, 2), key, value, self.bias, scale).view_as(query)

    def _average(self, rows: Tensor) -> Tensor:
        return (rows * self.shares).sum(2, keepdim=True)


Graph = DenseGraph | SparseGraph | MeanField


def build_graph(edges: Sequence[Edges], kinds: tuple[str, ...], ages: Floats) -> Graph:
    """From each window's edges, and the `ages` [B, N, K] of its samples: in frames, and NaN where there is none."""
    nodes = ages.shape[1]
    if nodes > PAIRWISE_NODES and all(links is None for links in edges):
        return MeanField.of(ages)
    return (DenseGraph if nodes <= DENSE_NODES else SparseGraph).of(edges, kinds, ages)


def _attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
    """On so few samples, this takes a third of the time of torch's fused attention."""
    return torch.add(bias, query @ key.mT, alpha=scale).softmax(-1) @ value


@cache
def _geometric() -> Any:
    """Imported late, because it takes seconds and 150 MB that small graphs never need."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        from torch_geometric import utils
    return utils


def slot_of(kind: str, kinds: tuple[str, ...]) -> int:
    """A kind that the mode never met counts as its commonest."""
    return kinds.index(kind) if kind in kinds else 0


def kinds_in(graphs: Sequence[Edges]) -> tuple[str, ...]:
    """Never none: a graph without edges, or with all of them, has the kind that has no name."""
    return tuple(sorted({kind for edges in graphs for _, _, kind in edges or [(0, 0, "")]}))


def _table(edges: Edges, kinds: tuple[str, ...], nodes: int) -> Ints:
    """[E, 3]: source, target and slot."""
    if edges is None:
        edges = tuple((*pair, "") for pair in permutations(range(nodes), 2)) if nodes <= PAIRWISE_NODES else ()
    rows = [(source, target, slot_of(kind, kinds)) for source, target, kind in set(edges)]
    return np.array(sorted(rows), np.int64).reshape(-1, 3)


_kept_table = lru_cache(maxsize=32)(_table)


@lru_cache(maxsize=4096)
def _matrix(edges: Edges, kinds: tuple[str, ...], nodes: int) -> Floats:
    source, target, kind = _table(edges, kinds, nodes).T
    links = np.zeros((nodes, nodes, len(kinds)), np.float32)
    np.add.at(links, (target, source, kind), 1)
    return links


@kernel
def _fading(apart: float) -> float:
    """An attention bias that fades with time apart, and shuts out samples beyond the window or missing."""
    return -abs(apart) / 4 if abs(apart) < ATTENTION_WINDOW else _SILENT


@kernel
def _nearness(receivers: In2, senders: In2) -> Floats:
    bias = np.empty((len(receivers), receivers.shape[1], senders.shape[1]), np.float32)
    for row, receiver, sender in np.ndindex(bias.shape):
        bias[row, receiver, sender] = _fading(receivers[row, receiver] - senders[row, sender])
    return bias


@kernel
def _dense_bias(links: Singles4, ages: In3) -> Floats:
    windows, nodes, samples = ages.shape
    bias = np.empty((windows, nodes * samples, nodes * samples), np.float32)
    bias.fill(2 * _SILENT)
    for window, target, source in np.ndindex(windows, nodes, nodes):
        linked = own = target == source
        for link in links[window, target, source]:
            linked = linked or link > 0
        for sample in range(samples * linked):
            for other in range(0 if own else sample, samples if own else sample + 1):
                apart = ages[window, target, sample] - ages[window, source, other]
                bias[window, target * samples + sample, source * samples + other] = _fading(apart)
    return bias
