"""DuckDB and each warehouse give the same cohort, cell for cell, and the same messages. `mirrored` compares them."""

import pytest
from cohort import test_traps, test_windows

from phenorisk.study import init_study, write_cohort
from phenorisk.study.demo import write_demo

pytestmark = pytest.mark.usefixtures("mirrored")

# The cohort's own tests of boundaries, dates and codes, which then check the warehouse's result too.
_REUSED = {
    test_traps: ("2_codes", "4_a_version", "6_", "8_offsets", "10_", "12_", "13_", "18_"),
    test_windows: ("the_queries_agree", "minutes", "follow_up_ends", "each_criterion"),
}
for module, starts in _REUSED.items():
    for start in starts:
        found = {name: test for name, test in vars(module).items() if name.startswith(f"test_{start}")}
        assert found, start
        globals().update(found)


def test_the_simulated_extract(tmp_path):
    table = write_cohort(write_demo(tmp_path, n_patients=600)).table
    assert len(table) > 500
    assert table["cardiac"].nunique() == 2


def test_the_mimic_iv_demo(data_dir, tmp_path):
    init_study(data_dir / "mimic4_demo", tmp_path / "study.toml")
    table = write_cohort(tmp_path / "study.toml").table
    assert (len(table), table["patient_id"].nunique()) == (275, 100)
    assert table.filter(like="lab: ").notna().any().sum() == 30
