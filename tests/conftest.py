import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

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
