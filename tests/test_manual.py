"""Every shell command in the README and the docs, and every link between them."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.processes import ROOT, Daemon, command, on_kafka
from msgode.daemon.cli import main
from tests.systems import oscillators, sets

PAGES = {path: path.read_text() for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"))}
COMMANDS = [
    (path.name, shlex.split(line.replace(".venv/bin/", ""), comments=True))
    for path, text in sorted(PAGES.items())
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    for line in block.replace("\\\n", "").splitlines()
]
# They need a container engine, a cluster or root, or install gigabytes.
NOT_RUN = "docker", "kubectl", "useradd", "install", "systemctl", "python3", "pip"


def of(*programs):
    return [
        pytest.param(words, id=" ".join(words)[:60])
        for page, words in COMMANDS
        if words[0] in programs and page != "commands.md"
    ]


def test_every_command_is_of_a_kind_that_is_tested():
    assert {words[0] for _, words in COMMANDS} <= {"make", "msgode", "msgode-daemon", "python", *NOT_RUN}


@pytest.mark.parametrize("words", of("make"))
def test_a_make_target_names_a_program_that_starts(words, tmp_path):
    recipe = subprocess.run(["make", "--dry-run", "--silent", *words[1:]], cwd=ROOT, capture_output=True, text=True)
    program, *arguments = shlex.split(recipe.stdout.splitlines()[-1].partition(".venv/bin/")[2])
    if program == "pytest":
        assert subprocess.run([command(program), *arguments, "--version"], capture_output=True).returncode == 0
        return
    assert arguments == ["--config", "config.yaml"]
    with Daemon(tmp_path, program=[command(program)]) as daemon:
        daemon.wait_for(lambda: daemon.metric("msgode_forecasts_total") > 0, 60, "a forecast")
        assert f"status page at http://127.0.0.1:{daemon.port}/" in daemon.log


@pytest.mark.parametrize("words", of("msgode-daemon"))
def test_a_daemon_s_command_gets_it_ready(words, broker, topics, tmp_path):
    assert words[1:3] == ["--config", "config.yaml"]
    own = [f"kafka.topics.{kind}={name}" for kind, name in topics.items()]
    with Daemon(
        tmp_path, *words[4::2], *on_kafka(broker.address), *own, f"kafka.group_id={topics['events']}"
    ) as daemon:
        daemon.wait_for(lambda: daemon.get("/readyz")[0] == 200, 60, "readiness")
        assert daemon.stop() == 0


@pytest.mark.parametrize("words", of("msgode"))
def test_a_command_runs_on_a_recording(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "config.yaml", tmp_path)
    table = np.c_[np.arange(200) / 10, oscillators(1, 200).reshape(200, -1)]
    np.savetxt("recording.csv", table, "%.4f", ",", header="t,a.x,a.y,b.x,b.y,c.x,c.y", comments="")
    assert main([*words[1:], *sets(["training.steps=40"])]) == 0


@pytest.mark.parametrize("words", of("python"))
def test_a_benchmark_starts_and_knows_its_options(words, monkeypatch, capsys):
    """They take from minutes to hours, so only their help is asked for."""
    monkeypatch.setattr(sys, "argv", [words[2], "--help"])
    if not hasattr(sys.modules.get(words[2]), "__path__"):
        monkeypatch.delitem(sys.modules, words[2], raising=False)
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module(words[2], run_name="__main__")
    help = capsys.readouterr().out
    assert all(word in help for word in words[3:] if word.startswith("--"))


@pytest.mark.parametrize("words", of(*NOT_RUN))
def test_the_files_that_a_command_takes_from_the_checkout_are_there(words):
    assert all((ROOT / word).exists() for word in words if word.startswith("deploy/") or word == "config.yaml")


def test_every_link_leads_to_a_file_and_a_heading():
    for path, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / file).resolve() if file else path
            assert target.exists(), (path, file)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            assert not anchor or anchor in anchors, (path, file, anchor)
