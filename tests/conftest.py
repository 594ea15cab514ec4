import os
import shutil
import uuid

import pytest
from hypothesis import settings

from benchmarks import forms
from benchmarks.faults.broker import broker as real_broker
from msgode.daemon.compute import one_thread
from msgode.model.learning import learn
from msgode.model.pool import Pool
from tests.systems import RECIPE, oscillators, window

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def require(*programs):
    """Skip where a program is missing, except in CI, which must have them all."""
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {' and '.join(missing)} on the PATH")


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    with one_thread():
        yield


@pytest.fixture(scope="session")
def slow_mode():
    return learn([window(oscillators(1, 600))], Pool(), RECIPE)


@pytest.fixture(scope="session")
def fast_mode(slow_mode):
    return learn([window(oscillators(3, 600))], Pool([slow_mode]), RECIPE)


@pytest.fixture(scope="session")
def broker():
    """A real Apache Kafka."""
    require("java", "mvn", "openssl")
    with real_broker() as own:
        yield own


@pytest.fixture
def topics():
    """Names for one test's topics and group."""
    prefix = uuid.uuid4().hex[:8]
    return {name: f"{prefix}.{name}" for name in ("observations", "forecasts", "events", "rejected", "modes")}


@pytest.fixture
def registry():
    with forms.registry() as server:
        yield server
