import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stream_anomaly.jit


@pytest.mark.parametrize(
    ("line", "use"),
    [("from stream_anomaly.far import FIGURE", "FIGURE"), ("from stream_anomaly import far", "far.FIGURE")],
)
def test_a_cached_kernel_follows_a_change_in_another_file(tmp_path, line, use):
    package = tmp_path / "stream_anomaly"
    package.mkdir()
    shutil.copy(Path(stream_anomaly.jit.__file__), package)
    (package / "__init__.py").touch()
    (package / "near.py").write_text(
        f"{line}\nfrom stream_anomaly.jit import kernel\n@kernel\ndef f():\n    return {use}\n"
    )
    script = "from stream_anomaly.near import f; print(f(), sum(f.stats.cache_hits.values()))"
    seen = []
    for figure in (20, 20, 300):
        (package / "far.py").write_text(f"FIGURE = {figure}\n")
        seen.append(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split())
    assert seen == [["20", "0"], ["20", "1"], ["300", "0"]]
