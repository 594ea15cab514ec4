"""The paper's cellular systems, enumerated from their rules, in nM and seconds.

The rules and rates are those of two Virtual Cell models (biomodels 222663680 and 230017884, MIT licence).
"""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

from msgode.streams.reactions import Kinetics, Reaction

Rate = Callable[[float], float]
"""Called once for each rule, with its published rate."""

# A receptor's first site is plain (y), phosphorylated (p) or holds Grb2 (g). Its second is plain, phosphorylated, or
# holds ShcU (u) or ShcP (s).
_RECEPTORS = ["".join(sites) for sites in product("ypg", "ypus")]
NUCLEUS, CYTOPLASM = 3697.0137, 14891.8996
_EXPORT = 1204 * 1406.7734 / (602.214179 * NUCLEUS)


def _both_ways(apart: tuple[str, ...], joined: str, binding: float, release: float) -> list[Reaction]:
    return [Reaction(apart, (joined,), binding), Reaction((joined,), apart, release)]


def egfr(rate: Rate) -> Iterator[Reaction]:
    """A bare receptor is `R_yy`, one with its ligand `RL_yy`, and a dimer `D_yy_yy`."""

    def dimer(*halves: str) -> str:
        return "_".join(["D", *sorted(halves)])

    ligand, pairing = (rate(0.003), rate(0.06)), (rate(0.001), rate(0.1))
    # The site, its state before and after, what it takes and what it frees, the rate, and whether only dimers do it.
    rules: list[tuple[int, str, str, tuple[str, ...], tuple[str, ...], float, bool]] = []
    for site in 0, 1:
        rules += [(site, "y", "p", (), (), rate(0.5), True), (site, "p", "y", (), (), rate(4.5), False)]
    for site, state, adapter, binding, release in (
        (0, "g", "Grb2", 0.001, 0.05),
        (1, "u", "ShcU", 0.045, 0.6),
        (1, "s", "ShcP", 0.00045, 0.3),
    ):
        rules.append((site, "p", state, (adapter,), (), rate(binding), False))
        rules.append((site, state, "p", (), (adapter,), rate(release), False))
    rules.append((1, "u", "s", (), (), rate(3), False))
    yield Reaction(("ShcP",), ("ShcU",), rate(0.005))

    for receptor in _RECEPTORS:
        yield from _both_ways((f"R_{receptor}", "EGF"), f"RL_{receptor}", *ligand)
    for one, other in combinations_with_replacement(_RECEPTORS, 2):
        binding = pairing[0] / 2 if one == other else pairing[0]
        yield from _both_ways((f"RL_{one}", f"RL_{other}"), dimer(one, other), binding, pairing[1])
    for (site, before, after, taken, freed, speed, dimers_only), old in product(rules, _RECEPTORS):
        if old[site] != before:
            continue
        new = old[:site] + after + old[site + 1 :]
        for form in () if dimers_only else ("R", "RL"):
            yield Reaction((f"{form}_{old}", *taken), (f"{form}_{new}", *freed), speed)
        for partner in _RECEPTORS:
            halves = 2 if partner == old else 1
            yield Reaction((dimer(old, partner), *taken), (dimer(new, partner), *freed), speed * halves)


def ran(rate: Rate) -> Iterator[Reaction]:
    """A name starts with its compartment, `n` or `c`. A cargo's ends with its three sites: `cRanCargo_ypy`."""
    binding = {place: (rate(0.1), rate(1)) for place in "nc"}
    gain, loss = rate(10), rate(1)
    yield from _both_ways(("nRan", "nRCC1"), "nRanRCC1", rate(0.001), rate(100))
    for sites in map("".join, product("yp", repeat=3)):
        for place in "nc":
            yield from _both_ways((f"{place}Ran", f"{place}Cargo_{sites}"), f"{place}RanCargo_{sites}", *binding[place])
        yield Reaction((f"nRanCargo_{sites}",), (f"cRanCargo_{sites}",), _EXPORT, NUCLEUS / CYTOPLASM)
        for form, site in product(("cCargo", "cRanCargo"), range(3)):
            if sites[site] == "y":
                yield from _both_ways((f"{form}_{sites}",), f"{form}_{sites[:site]}p{sites[site + 1 :]}", gain, loss)


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    rules: Callable[[Rate], Iterator[Reaction]]
    step: float
    """Seconds per frame. Most of the change takes 60 frames."""
    starts: Mapping[str, tuple[float, float]]
    """The range from which each run draws a species' first concentration."""


_AMOUNTS = {"R_yy": 100, "EGF": 680, "Grb2": 58, "ShcU": 150}
_FAMILIES = (
    Family("EGFR", egfr, 0.5, {name: (0.1 * amount, 1.9 * amount) for name, amount in _AMOUNTS.items()}),
    Family("Ran", ran, 0.05, {"nRanCargo_yyy": (0.1, 1), "nRCC1": (0.1, 1)}),
)
CELLS = {family.name + variant: family for family in _FAMILIES for variant in ("", "1", "2")}


def kinetics(name: str) -> Kinetics:
    """A numbered system has each rule's rate within half of the published one. Its name alone decides them."""
    family, draws = CELLS[name], random.Random(name)
    return Kinetics(list(family.rules(lambda rate: rate if name == family.name else rate * (0.5 + draws.random()))))
