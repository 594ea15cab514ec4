"""The manual, checked against the code."""

import re
import shlex

import msgspec
import numpy as np
import yaml

from benchmarks.processes import ROOT
from msgode import Settings
from msgode.daemon.cli import main
from msgode.daemon.metrics import Metrics
from msgode.streams.records import EventKind, Reason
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
    assert {name.removesuffix("_total") for name in re.findall(r"`(msgode_\w+)", page("docs/operating.md"))} == families
    assert all(f"| `{name}` |" in page("docs/messages.md") for name in (*EventKind, *Reason))
