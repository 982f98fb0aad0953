import os
from pathlib import Path

import pytest
from hypothesis import settings

# Else the first of the test processes would take most of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference():
    folder = os.environ.get("JAXBAYES_REFERENCE_DATA")
    if not folder:
        pytest.skip("JAXBAYES_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture
def compilations():
    """Grows by one for every program that XLA compiles."""
    from jax import monitoring

    events = []

    def listen(event, _seconds, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    monitoring.register_event_duration_secs_listener(listen)
    yield events
    monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def grouped():
    """Users in two groups with missing cells, their true engagement, and the fit."""
    import jaxbayes as jb

    users = jb.engagement.simulate(
        users=6000,
        intercept=(0, 5, -2, 10),
        mu={"control": 3.0, "treatment": 3.5},
        sigma={"control": 1.0, "treatment": 1.4},
        missing=0.1,
        truth=True,
    )
    theta = users.pop("theta")
    users.insert(0, "user", [f"{number:06d}" for number in range(len(users))])
    return users, theta, jb.engagement.fit(users, id="user", group="group")


@pytest.fixture
def small_memory(monkeypatch):
    """Files of any size are read in chunks of 2,000 rows, and the engine holds few rows."""
    from jaxbayes.engagement import survey
    from jaxbayes.engine import blocks, rows
    from jaxbayes.readers import sources

    monkeypatch.setattr(sources, "_MOST_CELLS_HELD", 0)
    monkeypatch.setattr(sources, "_CHUNK_CELLS", 8000)
    monkeypatch.setattr(survey, "_SAMPLE_CELLS", 12_000)
    monkeypatch.setattr(blocks, "_PIECE_BYTES", 2**18)
    for module in (rows, blocks):
        monkeypatch.setattr(module, "ALWAYS_HELD_BYTES", 2**16)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Programs take the shape that they have on a GPU."""
    from jaxbayes.engine import devices

    monkeypatch.setattr(devices, "is_accelerator", lambda _: True)
