"""What a user gets from a wheel is what the checkout has."""

import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package_and_the_command(tmp_path, monkeypatch):
    backend = pytest.importorskip("hatchling.build", reason="building a wheel needs hatchling")
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / backend.build_wheel(str(tmp_path))) as wheel:
        packed = set(wheel.namelist())
        [entry_points] = [wheel.read(name).decode() for name in packed if name.endswith("entry_points.txt")]
    files = [path for path in (ROOT / "src" / "phenorisk").rglob("*") if "__pycache__" not in path.parts]
    expected = {path.relative_to(ROOT / "src").as_posix() for path in files if path.is_file()}
    assert {name for name in packed if ".dist-info/" not in name} == expected
    assert [name for name in expected if name.startswith("phenorisk/report/") and ".html" in name]
    assert "phenorisk = phenorisk.cli:main" in entry_points
