import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

SHIPPED = files("habitd").joinpath("systemd")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_unit_verifies(tmp_path):
    here = str(Path(sys.executable).parent)  # systemd wants the program to exist
    unit = SHIPPED.joinpath("habitd.service").read_text().replace("/opt/habitd/.venv/bin", here)
    (tmp_path / "habitd.service").write_text(unit)
    # Without the flag, a misspelt key is only a warning.
    command = ["systemd-analyze", "verify", "--recursive-errors=no", tmp_path / "habitd.service"]
    checked = subprocess.run(command, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stderr
