import os
from pathlib import Path

import pytest

# Kept between runs, and apart from the user's own cache. Subprocesses inherit it.
os.environ.setdefault("PRSPEC_CACHE_DIR", str(Path(__file__).parent.parent / ".prspec_cache"))


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets with published answers."""
    folder = os.environ.get("PRSPEC_REFERENCE_DATA")
    if not folder:
        pytest.skip("PRSPEC_REFERENCE_DATA does not name the folder of public data sets")
    return Path(folder)
