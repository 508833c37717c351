import shutil
import subprocess
import sys
from pathlib import Path

from hullward import lanes


def test_a_cached_kernel_follows_a_routine_in_another_file(tmp_path):
    shutil.copytree(
        Path(lanes.__file__).parent, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__*", "io")
    )
    (tmp_path / "mtp/kernels/sites.py").write_text(
        "from lanes import kernel\nfrom mtp.kernels.moments import value\n"
        "@kernel\ndef energy(): return value()\n"
    )

    def run(value):
        (tmp_path / "mtp/kernels/moments.py").write_text(
            f"from lanes import routine\n@routine\ndef value(): return {value}\n"
        )
        script = "from mtp.kernels.sites import energy; print(energy(), len(energy.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-Bc", script], cwd=tmp_path, text=True).split()

    assert [run(1), run(2), run(2)] == [["1", "0"], ["2", "0"], ["2", "1"]]
