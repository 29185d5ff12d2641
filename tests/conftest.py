import os
from pathlib import Path

import pytest
from hypothesis import settings

# Set before NumPy and torch are imported: tests run in parallel, and BLAS threads would oversubscribe the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = [f"fixtures.{path.stem}" for path in sorted(Path(__file__).with_name("fixtures").glob("[!_.]*.py"))]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_dataset_cache(tmp_path_factory):
    """Tests neither read nor write the checkout's dataset cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSGP_BENCH_DATA_DIR", str(tmp_path_factory.mktemp("generated")))
        yield
