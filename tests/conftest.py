import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets with published answers."""
    folder = os.environ.get("PRSPEC_REFERENCE_DATA")
    if not folder:
        pytest.skip("PRSPEC_REFERENCE_DATA does not name the folder of public data sets")
    return Path(folder)
