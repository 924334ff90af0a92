"""Files saved by an earlier phenorisk open, and give the answers that they gave then."""

from pathlib import Path

import pandas as pd
from stored.make import answers

from phenorisk.study.study_file import read_study

FOLDER = Path(__file__).parent


def test_each_kind_of_model_answers_as_it_did():
    found = answers(FOLDER)
    assert set(found) == {path.stem for path in FOLDER.glob("*.phenorisk")}
    for name, table in found.items():
        expected = pd.read_csv(FOLDER / f"{name}.expected.csv", dtype={"rank": "Int64"})
        plain = table.reset_index(drop=True).rename_axis(columns=None)
        pd.testing.assert_frame_equal(plain, expected, check_dtype=False, rtol=1e-3, atol=1e-5)


def test_a_study_file_still_reads():
    study = read_study(FOLDER / "study.toml")
    assert (study.extract.decisions.time, study.referral.slots_per_week) == (["preop_visit"], 2)
