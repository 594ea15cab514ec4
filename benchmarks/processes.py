"""The real programs that benchmarks and tests start, all on loopback."""

import json
import os
import random
import re
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import yaml

ROOT = Path(__file__).parent.parent
_T = TypeVar("_T")
_PORTS = cycle(random.SystemRandom().sample(range(12_000, 32_000, 2), 10_000))


def command(name: str) -> str:
    """One of the product's programs, as installed beside this Python."""
    return str(Path(sys.executable).parent / name)


def wait_for(condition: Callable[[], _T | None], seconds: float, what: str, pause: float = 0.1) -> _T:
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
    return outcome


def child_seconds() -> float:
    """The CPU time of the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def peak_megabytes(pid: int) -> float:
    """A running process's most resident memory so far. `getrusage` would count its parent's too."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0.0


def free_port() -> int:
    """A port that is free, as is the next one. Both are below those that the system gives to outgoing connections."""
    while True:
        with socket.socket() as first, socket.socket() as second:
            port = next(_PORTS)
            try:
                first.bind(("127.0.0.1", port))
                second.bind(("127.0.0.1", port + 1))
            except OSError:
                continue
            return port


def start_broker(port: int, log: Path, environment: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
    """What `make broker` runs, once it takes requests."""
    with log.open("wb") as file:
        arguments = [ROOT / "deploy/broker/start", str(port)]
        process = subprocess.Popen(arguments, stdout=file, stderr=file, env={**os.environ, **(environment or {})})
    try:
        wait_for(lambda: process.poll() is not None or "Kafka Server started" in log.read_text(), 300, "the broker")
        if process.poll() is not None:
            raise RuntimeError(f"the broker did not start:\n{log.read_text()}")
    except BaseException:
        process.kill()
        raise
    return process


def remove_broker(process: subprocess.Popen[bytes], port: int) -> None:
    process.kill()
    process.wait()
    shutil.rmtree(ROOT / f".broker/data-{port}", ignore_errors=True)
    (ROOT / f".broker/{port}.properties").unlink(missing_ok=True)


@contextmanager
def broker() -> Iterator[str]:
    """A fresh broker's address."""
    port = free_port()
    with tempfile.NamedTemporaryFile() as log:
        process = start_broker(port, Path(log.name))
        try:
            yield f"127.0.0.1:{port}"
        finally:
            remove_broker(process, port)


@contextmanager
def schema_registry() -> Iterator[str]:
    """The URL of a real, empty Apicurio Registry's Confluent API. Its jars come from Maven."""
    name, version, port = "apicurio-registry-app", "2.3.1.Final", free_port()
    with tempfile.TemporaryDirectory() as folder:
        fetch = f"-Dartifact=io.apicurio:{name}:{version}:tar.gz:all", "-DoutputDirectory=."
        subprocess.run(["mvn", "--batch-mode", "--quiet", "dependency:copy", *fetch], cwd=folder, check=True)
        subprocess.run(["tar", "xzf", f"{name}-{version}-all.tar.gz"], cwd=folder, check=True)
        options = "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"
        with (log := Path(folder, "log")).open("wb") as file:
            jar = f"{name}-{version}-runner.jar"
            process = subprocess.Popen(["java", *options, "-jar", jar], cwd=folder, stdout=file, stderr=file)
        try:
            wait_for(lambda: process.poll() is not None or "started in" in log.read_text(), 120, "the registry")
            if process.poll() is not None:
                raise RuntimeError(f"the registry did not start:\n{log.read_text()}")
            yield f"http://127.0.0.1:{port}/apis/ccompat/v6"
        finally:
            process.kill()
            process.wait()


@contextmanager
def prometheus(folder: Path, ports: Sequence[int]) -> Iterator[Callable[[str], list[Any]]]:
    """A real Prometheus with the shipped settings and alerts, scraping these ports. Gives a way to query it."""
    shipped, port = ROOT / "deploy/prometheus", free_port()
    config = yaml.safe_load((shipped / "prometheus.yml").read_text())
    config["global"]["scrape_interval"], config["rule_files"] = "500ms", [str(shipped / "alerts.yml")]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{own}" for own in ports]}]
    (folder / "prometheus.yml").write_text(json.dumps(config))

    def query(expression: str) -> list[Any]:
        with suppress(ConnectionError), closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("GET", f"/api/v1/query?{urlencode({'query': expression})}")
            if (response := connection.getresponse()).status != 503:
                answer = json.load(response)
                if answer["status"] != "success":
                    raise ValueError(f"{expression}: {answer['error']}")
                return answer["data"]["result"]
        return []

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address=127.0.0.1:{port}"]
    with subprocess.Popen(["prometheus", *flags], cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield query
        finally:
            process.kill()


class Daemon:
    """`msgode-daemon` with the shipped settings plus `overrides`, working in `folder`."""

    def __init__(
        self,
        folder: Path,
        *overrides: str,
        program: Sequence[str] | None = None,
        environment: Mapping[str, str] | None = None,
        config: Path = ROOT / "config.yaml",
    ) -> None:
        self.port = free_port()
        self._log = folder / f"daemon-{self.port}.log"
        settings = [word for setting in (f"http.port={self.port}", *overrides) for word in ("--set", setting)]
        with self._log.open("wb") as log:
            arguments = [*(program or [command("msgode-daemon")]), "--config", config, *settings]
            variables = {**os.environ, **(environment or {})}
            self.process = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log, env=variables)

    def __enter__(self) -> "Daemon":
        return self

    def __exit__(self, *failure: object) -> None:
        if self.process.poll() is None:
            self.stop()
        if failure[0]:
            print(self.log)

    @property
    def log(self) -> str:
        return self._log.read_text()

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(25)
        finally:
            self.process.kill()

    def get(self, path: str) -> tuple[int, str]:
        """The status and the body. The status is 0 while nothing listens."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            try:
                connection.request("GET", path)
                response = connection.getresponse()
            except ConnectionError:
                return 0, ""
            return response.status, response.read().decode()

    def metric(self, name: str) -> float:
        """The sample with exactly this name and labels, or NaN."""
        samples = dict(line.rsplit(" ", 1) for line in self.get("/metrics")[1].splitlines())
        return float(samples.get(name, "nan"))

    def wait_for(self, condition: Callable[[], object], seconds: float, what: str, pause: float = 0.1) -> None:
        outcome = wait_for(
            lambda: bool(condition()) or (self.process.poll() is not None and "ended"), seconds, what, pause
        )
        if outcome == "ended" and not condition():
            raise RuntimeError(f"the daemon ended before {what}")


def on_kafka(address: str) -> list[str]:
    """The three settings that point the shipped file at a broker."""
    return ["source.type=kafka", "sink.type=kafka", f"kafka.bootstrap_servers={address}"]


def send(recording: Path, address: str, speed: float = 0, topic: str = "msgode.observations") -> None:
    options = ["--speed", str(speed), "--topic", topic, "--set", f"kafka.bootstrap_servers={address}"]
    subprocess.run(
        [command("msgode"), "simulate", "--recording", recording, *options], check=True, stdout=subprocess.DEVNULL
    )
