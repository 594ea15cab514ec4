"""A user's own SBML model, run by libroadrunner."""

import random
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any
from xml.etree.ElementTree import ParseError, iterparse

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from msgode.streams.reactions import links
from msgode.streams.records import MAX_NODES, MAX_VALUE, InputError

SUFFIXES = (".xml", ".sbml")
MAX_BYTES = 64 * 2**20
MAX_DEPTH = 500

Ranges = dict[str, tuple[float, float]]


class SbmlModel(Struct, frozen=True, forbid_unknown_fields=True):
    path: str
    end: Annotated[float, Meta(gt=0, le=1e12)] = 10.0
    """How long a run lasts, in the model's own unit of time."""
    species: tuple[str, ...] = ()
    """Those to observe. Without any, all that are not constant."""
    parameters: Ranges = {}
    """Drawn once for the system, from its name alone."""
    starts: Ranges = {}
    """Concentrations, drawn for each run."""

    def __post_init__(self) -> None:
        for name, (low, high) in (self.parameters | self.starts).items():
            if not -MAX_VALUE <= low <= high <= MAX_VALUE:
                raise ValueError(f"the range of {name} must be two finite numbers, the lower first")


class SbmlKinetics:
    """Raises InputError for a file that does not load and for a run that diverges."""

    def __init__(self, name: str, settings: SbmlModel) -> None:
        try:
            import libsbml
            import roadrunner
        except ImportError as error:
            raise InputError(f"SBML needs an extra: pip install 'msgode[sbml]' ({error})") from None
        self._path = settings.path
        document = _read(libsbml, Path(settings.path))
        model = document.getModel()
        species = {own.getId(): own for own in model.getListOfSpecies()}
        self._known([*settings.species, *settings.starts], "species", species)
        self._known(list(settings.parameters), "parameter", {own.getId(): own for own in model.getListOfParameters()})
        self.species = tuple(dict.fromkeys(settings.species or (id for id in species if not species[id].getConstant())))
        if not 0 < len(self.species) <= MAX_NODES:
            raise InputError(f"{self._path} has {len(self.species)} species to observe, and needs 1 to {MAX_NODES}")
        observed = set(self.species)

        def among(*lists: Any) -> list[str]:
            return [part.getSpecies() for parts in lists for part in parts if part.getSpecies() in observed]

        # A catalyst is no reactant, yet it acts on the reactants and the products alike.
        self.links = links(
            (among(r.getListOfReactants(), r.getListOfModifiers()), among(r.getListOfProducts()))
            for r in model.getListOfReactions()
        )
        roadrunner.Logger.disableLogging()
        draws = random.Random(name)
        try:
            self._runner = roadrunner.RoadRunner(libsbml.writeSBMLToString(document))
            for id, bounds in settings.parameters.items():
                self._runner[f"init({id})"] = draws.uniform(*bounds)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{self._path} cannot be simulated: {_cause(error)}") from None
        self._runner.timeCourseSelections = [f"[{id}]" for id in self.species]

    def _known(self, names: list[str], kind: str, known: Mapping[str, Any]) -> None:
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"{self._path} has no {kind} {unknown[0]!r}; it has {', '.join([*known][:20]) or 'none'}")

    def integrate(self, start: Mapping[str, float], times: NDArray[np.float64]) -> NDArray[np.float64]:
        """[times, species]. Species that `start` omits begin as the file says."""
        try:
            self._runner.resetAll()
            for id, concentration in start.items():
                self._runner[f"[{id}]"] = concentration
            # The simulator needs two times at least.
            states = np.array(self._runner.simulate(times=times if len(times) > 1 else [0, 1e-9]))[: len(times)]
        except (RuntimeError, ValueError) as error:
            raise InputError(f"a run of {self._path} diverged or could not start: {_cause(error)}") from None
        if len(wild := np.argwhere(~(np.abs(states) <= MAX_VALUE))):
            frame, column = wild[0]
            value = f"{self.species[column]} is {states[frame, column]:g}"
            raise InputError(f"a run of {self._path} diverged: {value} at time {times[frame]:g}")
        return states


def _read(libsbml: Any, path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"cannot read {path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 2**20} MiB")
    # libsbml reads by recursion, and crashes the process on a file that is nested too deeply.
    try:
        depths = accumulate(1 if event == "start" else -1 for event, _ in iterparse(path, ("start", "end")))
        if any(depth > MAX_DEPTH for depth in depths):
            raise InputError(f"{path} is nested more than {MAX_DEPTH} deep")
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not SBML ({error})") from None
    document = libsbml.readSBMLFromFile(str(path))
    if document.getModel() is None:
        raise InputError(f"{path} is not SBML (it holds no model)")
    # libsbml drops what it cannot read, and a reaction without its law would run at a rate of 0.
    harmless = libsbml.MissingXMLDecl, libsbml.BadXMLDecl, libsbml.MissingXMLEncoding, libsbml.NotUTF8
    for problem in map(document.getError, range(document.getNumErrors())):
        if (problem.isError() or problem.isFatal()) and problem.getErrorId() not in harmless:
            raise InputError(f"{path} is not valid SBML (line {problem.getLine()}: {problem.getShortMessage()})")
    for reaction in document.getModel().getListOfReactions():
        if not (reaction.isSetKineticLaw() and reaction.getKineticLaw().isSetMath()):
            raise InputError(f"{path} gives no kinetic law for the reaction {reaction.getId()!r}")
    # A reaction's own parameter becomes a global one, named reaction_parameter, which a range can then name.
    options = libsbml.ConversionProperties()
    options.addOption("promoteLocalParameters", True)
    document.convert(options)
    return document


def _cause(error: Exception) -> str:
    """Without the C++ function that raised it."""
    return str(error).partition(", at ")[0].partition("; In ")[0][:300]
