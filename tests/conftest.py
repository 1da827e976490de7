import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Hypothesis also draws the constants of whichever project modules a worker has imported, which
# would make a seeded test's examples depend on the tests that ran before it.
providers.is_local_module_file = lambda path: False
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder that holds the measured captures."""
    if not os.environ.get("FDSIC_DATA"):
        pytest.skip("FDSIC_DATA is not set, so the measured captures are not available")
    return Path(os.environ["FDSIC_DATA"]).resolve()
