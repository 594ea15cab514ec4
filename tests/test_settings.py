import pytest

from benchmarks.processes import ROOT
from msgode import InputError, Settings, load_settings


def test_the_shipped_file_holds_only_defaults():
    assert load_settings(ROOT / "config.yaml") == Settings()


def test_overrides_and_the_environment_apply(tmp_path, monkeypatch):
    monkeypatch.setenv("PORT", "81")
    monkeypatch.setenv("SECRET", "hunter2: {")
    path = tmp_path / "c.yaml"
    path.write_text("http: {port: '${PORT}'}\nsink:\nkafka:\n  client:\n    sasl_plain_password: ${SECRET}\n")
    settings = load_settings(path, ["window.step=1e-3", "kafka.topics.observations=[a, b]", "sink.type=kafka"])
    assert (settings.http.port, settings.window.step, settings.kafka.topics.inputs) == (81, 0.001, ("a", "b"))
    assert settings.kafka.client == {"sasl_plain_password": "hunter2: {"}
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("window.horizn=3", "unknown setting window.horizn; did you mean window.horizon?"),
        ("windw.horizon=3", "did you mean window?"),
        ("window.horizon=0", "window.horizon"),
        ("window.step=fast", "window.step"),
        ("source.type=kafak", "one of file, kafka, simulator"),
        ("source.type=file", "source: type file needs a path"),
        ("training.device=gpu", "training.device"),
        ("simulator.systems=[S99]", "'S99' is not one of the systems"),
        ("input.zone=Mars", "not a time zone"),
        ("input.format=csv", "one of avro, influx, json, native, senml, telegraf"),
        ("input.format=avro", "needs registry.url"),
        ("input={time: at, rate: 2}", "time or rate, not both"),
        ("input.topics={msgode.observations: {tme: at}}", "did you mean input.topics.msgode.observations.time?"),
        ("input.topics={other: {format: json}}", "kafka.topics.observations does not list"),
        ("kafka.client.security_protocl=SSL", "did you mean security_protocol?"),
        ("kafka.client.enable_auto_commit=true", "cannot be changed"),
        ("kafka.topics.rejected=msgode.observations", "both read and written"),
        ("state_dir=${NOT_SET_ANYWHERE}", "NOT_SET_ANYWHERE"),
        ("window", "key.path=value"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(InputError) as error:
        load_settings(None, [override])
    assert message in str(error.value)


def test_broken_yaml_is_located_without_quoting_secrets(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text("kafka:\n  client: {sasl_plain_password: hunter2]\n")
    with pytest.raises(InputError, match="line 2") as error:
        load_settings(path)
    assert "hunter2" not in str(error.value)
