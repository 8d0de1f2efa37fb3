"""Outside data, which lies beside the checkout where it is present at all."""

from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the data in ../shared is absent")
