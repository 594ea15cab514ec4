"""TLS and SASL against the real broker, and what must never show."""

import threading

import psutil
import pytest
from kafka import KafkaConsumer
from kafka.admin import ACLOperation

from benchmarks.faults.broker import PASSWORD, make_certificate
from benchmarks.faults.delivery import denied
from benchmarks.faults.rig import FROZEN, Rig
from benchmarks.processes import free_port
from msgode import load_settings
from msgode.daemon.cli import main
from msgode.streams.clients import connect
from msgode.streams.records import UnreachableError
from tests.systems import sets


def mutual_tls(broker, certificate=None, key=None):
    options = {"security_protocol": "SSL", "ssl_cafile": broker.certificate}
    options |= {"ssl_certfile": certificate or broker.certificate, "ssl_keyfile": key or broker.key}
    return [f"kafka.bootstrap_servers={broker.tls}", *(f"kafka.client.{k}={v}" for k, v in options.items())]


@pytest.mark.parametrize("way", ["TLS", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_it_works_through_each_kind_of_login_on_loopback_and_shows_no_secret(broker, tmp_path, way):
    with Rig(broker, tmp_path) as rig:
        daemon = rig.start(FROZEN, *(mutual_tls(broker) if way == "TLS" else broker.login(way)))
        rig.feeder.send(50)
        assert rig.verify(disturbed=False)["forecasts"] == 24
        shown = [daemon.log, *(daemon.get(path)[1] for path in ("/", "/metrics", "/modes", "/readyz"))]
        assert not any(PASSWORD in text for text in shown)
        sockets = psutil.Process(daemon.process.pid).net_connections()
        assert {own.laddr.ip for own in sockets if own.status == "LISTEN"} == {"127.0.0.1"}
        assert broker.port not in {own.raddr.port for own in sockets if own.raddr}


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("PLAIN", "refused the login"),
        ("SCRAM-SHA-256", "refused the login"),
        ("authority", "CERTIFICATE_VERIFY_FAILED"),
        ("certificate", "TLS with Kafka failed"),
        ("file", "No such file"),
        ("protocol", "check kafka.client.security_protocol"),
    ],
)
def test_wrong_credentials_end_with_one_line_that_holds_no_secret(broker, tmp_path, capsys, caplog, mistake, cause):
    stranger, key = make_certificate(tmp_path / "stranger")
    settings = {
        "authority": [*broker.login(), f"kafka.client.ssl_cafile={stranger}"],
        "certificate": mutual_tls(broker, stranger, key),
        "file": [*broker.login(), f"kafka.client.ssl_cafile={tmp_path}/none"],
        "protocol": [f"kafka.bootstrap_servers={broker.sasl}", "kafka.client.bootstrap_timeout_ms=1000"],
    }.get(mistake) or broker.login(mistake, f"{PASSWORD}x")
    assert main(["check", *sets(["source.type=kafka", *settings])]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert PASSWORD not in line + caplog.text


def test_where_its_own_topics_are_forbidden_it_says_so_and_still_forecasts(broker, tmp_path):
    with (
        Rig(broker, tmp_path) as rig,
        denied(broker, rig.topic("state"), ACLOperation.ALL),
        denied(broker, rig.topic("modes"), ACLOperation.ALL),
        denied(broker, None, ACLOperation.CREATE),
    ):
        daemon = rig.start(FROZEN)
        rig.feeder.send(50)
        assert rig.verify(disturbed=False)["forecasts"] == 24
        assert all(f"create topic {rig.topic(kind)} with" in daemon.log for kind in ("state", "modes"))


def test_failed_connections_leave_no_thread_or_socket():
    cluster = load_settings(None, [f"kafka.bootstrap_servers=127.0.0.1:{free_port()}"]).kafka
    before = threading.active_count(), psutil.Process().num_fds()
    for _ in range(5):
        with pytest.raises(UnreachableError):
            connect(cluster, KafkaConsumer, bootstrap_timeout_ms=50)
    assert threading.active_count() <= before[0]
    assert psutil.Process().num_fds() <= before[1]
