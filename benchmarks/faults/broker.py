"""A real broker that can be killed and started again, with access lists, TLS and SASL beside its plain listener."""

import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kafka import KafkaAdminClient
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from benchmarks.processes import free_port, remove_broker, start_broker

USER, PASSWORD = "rig", "s3cret-Passw0rd"
_JAAS = "org.apache.kafka.common.security"


class Broker:
    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.address, self.tls, self.sasl = (f"127.0.0.1:{port}" for port in (self.port, free_port(), free_port()))
        self.certificate, self.key = make_certificate(folder / "broker")
        (store := folder / "store.pem").write_text(self.key.read_text() + self.certificate.read_text())
        listeners = f"PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{self.port + 1}"
        listeners += f",SSL://{self.tls},SASL_SSL://{self.sasl}"
        jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
        self._properties = {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": store,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            jaas("plain"): f'{_JAAS}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
            jaas("scram-sha-256"): f"{_JAAS}.scram.ScramLoginModule required;",
            jaas("scram-sha-512"): f"{_JAAS}.scram.ScramLoginModule required;",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "log.cleaner.backoff.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
        }
        self._folder = folder
        self.start(keep=False)
        self.set_password(PASSWORD)

    def start(self, *, keep: bool = True) -> None:
        (extra := self._folder / "extra").write_text("".join(f"{k}={v}\n" for k, v in self._properties.items()))
        environment = {"BROKER_PROPERTIES": str(extra), "BROKER_KEEP": "1" * keep}
        self.process = start_broker(self.port, self._folder / "broker.log", environment)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def admin(self) -> Any:
        return closing(KafkaAdminClient(bootstrap_servers=self.address))

    def set_password(self, password: str) -> None:
        """For SCRAM."""
        with self.admin() as admin:
            for mechanism in ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512:
                admin.alter_user_scram_credentials([UserScramCredentialUpsertion(USER, mechanism, password)])

    def login(self, mechanism: str = "SCRAM-SHA-512", password: str = PASSWORD) -> list[str]:
        """A daemon's settings for the SASL listener."""
        options = {"security_protocol": "SASL_SSL", "ssl_cafile": self.certificate, "sasl_mechanism": mechanism}
        options |= {"sasl_plain_username": USER, "sasl_plain_password": password}
        return [f"kafka.bootstrap_servers={self.sasl}", *(f"kafka.client.{k}={v}" for k, v in options.items())]


def make_certificate(stem: Path) -> tuple[Path, Path]:
    """A self-signed certificate for 127.0.0.1, and its key."""
    certificate, key = stem.with_suffix(".crt"), stem.with_suffix(".key")
    subject = "-subj", "/CN=rig", "-addext", "subjectAltName=IP:127.0.0.1"
    files = "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate
    subprocess.run(["openssl", "req", "-x509", *subject, *files], check=True, capture_output=True)
    return certificate, key


@contextmanager
def broker() -> Iterator[Broker]:
    with TemporaryDirectory() as folder:
        own = Broker(Path(folder))
        try:
            yield own
        finally:
            remove_broker(own.process, own.port)
