"""Networks of reactions: mass-action kinetics, and the graph that they give their species."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
from numpy.typing import NDArray

from msgode.streams.records import Links


@dataclass(frozen=True, slots=True)
class Reaction:
    """One way only, with one or two reactants. A species that takes part twice is named twice."""

    reactants: tuple[str, ...]
    products: tuple[str, ...]
    rate: float
    """The flux per product of the reactants' concentrations."""
    dilution: float = 1.0
    """The reactants' volume over the products'."""


def links(sides: Iterable[tuple[Sequence[str], Sequence[str]]]) -> Links:
    """From each reaction's inputs and products: edges within either side, and from the first to the second."""
    pairs: set[tuple[str, ...]] = set()
    for inputs, products in sides:
        pairs.update(permutations(inputs, 2), permutations(products, 2), product(inputs, products))
    return [(source, target, "") for source, target in sorted(pairs) if source != target]


class Kinetics:
    def __init__(self, reactions: Sequence[Reaction]) -> None:
        self.species = tuple(sorted({name for r in reactions for name in r.reactants + r.products}))
        self.links = links((r.reactants, r.products) for r in reactions)
        index = {name: at for at, name in enumerate(self.species)}
        # A lone reactant's partner is a last, constant species of concentration 1.
        pairs = [[*map(index.__getitem__, r.reactants), len(index)][:2] for r in reactions]
        self._first, self._second = np.array(pairs).T
        self._change = np.zeros((len(index), len(reactions)))
        for column, reaction in enumerate(reactions):
            for name in reaction.reactants:
                self._change[index[name], column] -= reaction.rate
            for name in reaction.products:
                self._change[index[name], column] += reaction.rate * reaction.dilution

    def integrate(self, start: Mapping[str, float], times: NDArray[np.float64]) -> NDArray[np.float64]:
        """[times, species], from the concentrations at the first time. Species that `start` omits begin at 0."""
        # Imported here because reading the settings must not wait for SciPy.
        from scipy.integrate import odeint
        from scipy.sparse import csr_array

        change, rows = csr_array(self._change), np.arange(len(self._first))

        def slope(now: NDArray[np.float64], _: float) -> NDArray[np.float64]:
            now = np.append(now, 1)
            return np.asarray(change @ (now[self._first] * now[self._second]))

        def jacobian(now: NDArray[np.float64], _: float) -> NDArray[np.float64]:
            now, fluxes = np.append(now, 1), np.zeros((len(rows), len(now) + 1))
            fluxes[rows, self._first] = now[self._second]
            fluxes[rows, self._second] += now[self._first]
            return np.asarray(change @ fluxes[:, :-1])

        initial = [start.get(name, 0.0) for name in self.species]
        return np.asarray(odeint(slope, initial, times, Dfun=jacobian, rtol=1e-8, atol=1e-14, mxstep=10**5))
