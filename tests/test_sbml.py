import json
import re
import subprocess
import sys

import numpy as np
import pytest

import msgode
from benchmarks.processes import command
from msgode.daemon.cli import main
from tests.systems import sets

# An enzyme E turns A into B, at k * boost * E * A. `boost` is local to the reaction.
MODEL = """<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model>
<listOfCompartments><compartment id="cell" size="2"/></listOfCompartments>
<listOfSpecies>
<species id="A" compartment="cell" initialConcentration="4"/>
<species id="B" compartment="cell" initialConcentration="0"/>
<species id="E" compartment="cell" initialConcentration="0.5"/>
</listOfSpecies>
<listOfParameters><parameter id="k" value="0.4"/></listOfParameters>
<listOfReactions><reaction id="turn" reversible="false">
<listOfReactants><speciesReference species="A"/></listOfReactants>
<listOfProducts><speciesReference species="B"/></listOfProducts>
<listOfModifiers><modifierSpeciesReference species="E"/></listOfModifiers>
<kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML">
<apply><times/><ci>cell</ci><ci>k</ci><ci>boost</ci><ci>E</ci><ci>A</ci></apply></math>
<listOfParameters><parameter id="boost" value="1"/></listOfParameters></kineticLaw>
</reaction></listOfReactions></model></sbml>
"""
EXPLODING = MODEL.replace("<ci>A</ci>", "<ci>A</ci><ci>A</ci><cn>-9</cn>")


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "my enzyme.xml"
    path.write_text(MODEL)
    return path


def simulated(model, **options):
    overrides = [f"simulator.models.mine={json.dumps({'path': str(model), **options})}", "simulator.systems=[mine]"]
    settings = msgode.load_settings(
        None, [*overrides, "simulator.runs=2", "simulator.frames=10", "simulator.repeat=no"]
    )
    return list(msgode.simulate(settings.simulator))


def test_a_file_alone_is_enough_and_follows_its_closed_form(model, tmp_path):
    out = tmp_path / "out.jsonl"
    words = ["simulate", "--systems", model, "--runs", "1", "--frames", "20", "--out", out]
    subprocess.run([command("msgode"), *words], check=True)
    lines = list(map(json.loads, out.read_text().splitlines()))
    times = np.array([line["t"] for line in lines])
    assert times == pytest.approx(np.arange(20) * 0.5)
    assert [line["nodes"]["A"][0] for line in lines] == pytest.approx(4 * np.exp(-0.2 * times), rel=1e-4)
    assert {source + target for source, target, *_ in lines[0]["edges"]} == {"AB", "AE", "EA", "EB"}
    assert lines[0]["stream"] == "my enzyme-0"


def test_a_file_saved_with_a_byte_order_mark_or_no_declaration_gives_the_same(model):
    clean = simulated(model)
    for text in "\ufeff" + MODEL, MODEL.partition("\n")[2]:
        model.write_text(text)
        assert simulated(model) == clean


def test_parameters_are_drawn_per_system_and_starts_per_run(model):
    ranges = {"parameters": {"k": [1, 2], "turn_boost": [3, 3]}, "starts": {"A": [1, 2]}}
    made = simulated(model, end=1, species=["A"], **ranges)
    assert {name for observation in made for name in observation.nodes} == {"A"}
    first, second = np.reshape([observation.nodes["A"] for observation in made], (2, 10))
    assert 1 <= first[0] <= 2
    assert first[0] != second[0]
    assert first / first[0] == pytest.approx(second / second[0], rel=1e-3)
    assert 1.5 <= np.log(first[0] / first[5]) / 0.5 <= 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"species": ["Z"]}, "has no species 'Z'; it has A, B, E"),
        ({"parameters": {"q": [1, 2]}}, "has no parameter 'q'; it has k, turn_boost"),
        ({"starts": {"A": [2, 1]}}, "the lower first"),
        ({"end": 0}, "bad setting simulator.models"),
    ],
)
def test_a_wrong_setting_is_named(model, options, message):
    with pytest.raises(msgode.InputError, match=message):
        simulated(model, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such file"),
        ("", "is not SBML"),
        ("<html/>", "is not SBML"),
        (MODEL[:600], "line 11"),
        (MODEL.replace("<ci>k</ci>", "<apply><minus/>" * 50_000 + "<ci>k</ci>" + "</apply>" * 50_000), "nested"),
        (MODEL.replace("<ci>k</ci>", "<ci>nowhere</ci>"), "nowhere"),
        (MODEL.replace("<times/>", "<multiply/>"), "is not valid SBML (line"),
        (re.sub("<kineticLaw>.*</kineticLaw>", "", MODEL, flags=re.DOTALL), "no kinetic law for the reaction 'turn'"),
        (EXPLODING, "diverged"),
    ],
    ids=["missing", "empty", "other XML", "cut short", "deep", "unknown symbol", "bad maths", "no law", "exploding"],
)
def test_a_bad_model_gives_one_line_and_status_2(tmp_path, capfd, text, message):
    path = tmp_path / "model.xml"
    if text is not None:
        path.write_text(text)
    assert main(["simulate", "--systems", str(path), "--out", str(tmp_path / "out.jsonl")]) == 2
    [line] = capfd.readouterr().err.splitlines()
    assert message in line


def test_without_the_extra_the_error_says_how_to_get_it(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "roadrunner", None)
    with pytest.raises(msgode.InputError, match=r"msgode\[sbml\]"):
        simulated(model)


def test_the_daemon_forecasts_a_user_s_model_beside_a_cellular_one(model, tmp_path):
    (tmp_path / "config.yaml").write_text(
        f"simulator: {{systems: ['{model}', Ran], runs: 1, frames: 60, rate: 0, repeat: false}}\n"
        f"sink: {{type: file, path: out}}\n"
    )
    words = [command("msgode-daemon"), "--config", "config.yaml", *sets(["http.port=0", "training.enabled=false"])]
    subprocess.run(words, check=True, cwd=tmp_path)
    forecasts = map(json.loads, (tmp_path / "out/forecasts.jsonl").read_text().splitlines())
    assert {(made["stream"], len(made["nodes"])) for made in forecasts} == {("my enzyme-0", 3), ("ran-0", 36)}
    assert not (tmp_path / "out/rejected.jsonl").read_text()
