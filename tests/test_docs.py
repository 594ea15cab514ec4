"""The manual, checked against the code."""

import json
import re
import shlex
from typing import get_args

import msgspec
import numpy as np
import pytest
import yaml

from benchmarks import forms
from benchmarks.processes import ROOT
from msgode import Settings, load_settings
from msgode.daemon.cli import main
from msgode.daemon.metrics import Metrics
from msgode.streams import files, wire
from msgode.streams.decoding import decoder
from msgode.streams.mapping import Format
from msgode.streams.records import EventKind, Irregularity, Origin, Reason
from tests.systems import sets


def page(name):
    return (ROOT / name).read_text()


def flat(tree, prefix=""):
    for key, value in tree.items():
        yield from flat(value, f"{prefix}{key}.") if value and isinstance(value, dict) else [(prefix + key, value)]


def test_the_readme_s_python_example_runs_and_forecasts_well(capsys):
    names = {}
    exec(re.search(r"```python\n(.*?)```", page("README.md"), re.DOTALL)[1], names)
    assert capsys.readouterr().out == "spinning (20, 2)\n"
    assert np.abs(names["forecast"].nodes["n0"].mean - names["values"][950:970, 0]).max() < 0.1


def test_the_example_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in re.search(r"```sh\n(.*?)```", page("docs/commands.md"), re.DOTALL)[1].splitlines():
        assert main([*shlex.split(line)[1:], *sets(["training.steps=40"])]) == 0
    assert (tmp_path / "results/plot.png").exists()


def test_every_setting_is_listed_with_its_default():
    rows = re.findall(r"^\| `(\S+)` \| `(.*?)` \|", page("docs/settings.md"), re.MULTILINE)
    defaults = msgspec.json.decode(msgspec.json.encode(Settings()))
    assert {key: yaml.safe_load(value) for key, value in rows} == dict(flat(defaults))


def test_every_metric_event_and_reason_is_listed():
    families = {family.name for family in Metrics().registry.collect() if family.name.startswith("msgode")}
    assert {name.removesuffix("_total") for name in re.findall(r"`(msgode_\w+)", page("docs/metrics.md"))} == families
    assert all(f"| `{name}` |" in page("docs/messages.md") for name in (*EventKind, *Reason))


EXAMPLES = [part for part in re.split("^##+ ", page("docs/input.md"), flags=re.MULTILINE) if "```yaml" in part]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.partition("\n")[0])
def test_each_form_s_example_gives_the_observation_that_it_shows(example, tmp_path, registry):
    (_, mapping), *schema, (kind, text), (_, shown) = re.findall(r"```(\w+)\n(.*?)```", example, re.DOTALL)
    (tmp_path / "config.yaml").write_text(mapping.replace("http://localhost:8081", registry.url))
    settings = load_settings(tmp_path / "config.yaml")
    if kind == "csv":
        (tmp_path / "rig.csv").write_text(text)
        [seen] = files.read(tmp_path / "rig.csv", settings.input)
    else:
        value = forms.avro_writer(registry.url, json.loads(schema[0][1]))(json.loads(text)) if schema else text.encode()
        [seen] = decoder(settings.input.of("hosts"))(Origin("hosts", 0, 0, value, b"a", 1720474028903))
    assert json.loads(wire.encode(msgspec.structs.replace(seen, features=None))) == json.loads(shown)


def test_every_format_has_an_example_and_every_irregularity_a_row():
    assert all(any(f"format: {name}" in part for part in EXAMPLES) for name in get_args(Format) if name != "native")
    assert all(f"| `{kind}`" in page("docs/messages.md") for kind in Irregularity)
