import re
import sys
from pathlib import Path

import numpy as np
import pytest

from directcopy.data.mapped import read_rows


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_rows_are_copied_and_their_pages_let_go(tmp_path):
    whole = np.random.default_rng(0).integers(0, 256, (500, 32, 32, 3), np.uint8)
    whole.tofile(tmp_path / "pixels")
    mapped = np.memmap(tmp_path / "pixels", np.uint8, "r", shape=whole.shape)
    rows = np.random.default_rng(1).integers(0, 500, 70)
    assert np.array_equal(read_rows(mapped, rows), whole[rows])
    entry = Path("/proc/self/smaps").read_text().partition(str(tmp_path / "pixels"))[2]
    assert re.search(r"Rss:\s*(\d+) kB", entry)[1] == "0"
