import json
from pathlib import Path

import pytest

from phenorisk.errors import InputError
from phenorisk.study.outputs import make_folder, replacing_results


def publish(directory, text, names, inputs=()):
    with replacing_results(directory, inputs=inputs) as staging:
        for name in names:
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(text)


def contents(directory):
    files = [path for path in directory.rglob("*") if path.is_file() and not path.name.startswith(".")]
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def test_a_rerun_replaces_its_own_files_and_keeps_the_users(tmp_path):
    publish(tmp_path, "old", ["report.html", "tables/kept.csv", "tables/stale.csv"])
    (tmp_path / "tables" / "mine.csv").write_text("mine")
    publish(tmp_path, "new", ["report.html", "tables/kept.csv"])
    assert contents(tmp_path) == {"report.html": "new", "tables/kept.csv": "new", "tables/mine.csv": "mine"}


def test_a_failed_run_leaves_the_last_results_whole(tmp_path):
    publish(tmp_path, "old", ["report.html", "metrics.json"])
    with pytest.raises(KeyboardInterrupt), replacing_results(tmp_path, inputs=()) as staging:
        (staging / "metrics.json").write_text("new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"report.html": "old", "metrics.json": "old"}


def test_old_and_new_never_mix_and_a_report_means_complete(tmp_path, monkeypatch):
    names = ["metrics.json", "report.html", "tables/a.csv"]
    publish(tmp_path, "old", names)
    seen, replace = [], Path.replace

    def watch(source, target):
        replace(source, target)
        seen.append({name: (tmp_path / name).read_text() for name in names if (tmp_path / name).exists()})

    monkeypatch.setattr(Path, "replace", watch)
    publish(tmp_path, "new", names)
    assert seen[-1] == dict.fromkeys(names, "new")
    assert not [state for state in seen[:-1] if "old" in state.values() or "report.html" in state]


def test_an_input_in_the_way_is_not_replaced(tmp_path):
    (tmp_path / "cohort.csv").write_text("patients")
    with pytest.raises(InputError, match="one of the inputs"):
        publish(tmp_path, "new", ["cohort.csv"], inputs=[tmp_path / "cohort.csv"])
    assert contents(tmp_path) == {"cohort.csv": "patients"}


@pytest.mark.parametrize("listing", [json.dumps(["../mine.csv"]), "{", "[1]"])
def test_a_bad_listing_deletes_nothing(tmp_path, listing):
    (tmp_path / "mine.csv").write_text("mine")
    make_folder(tmp_path / "out")
    (tmp_path / "out" / ".phenorisk-files.json").write_text(listing)
    publish(tmp_path / "out", "new", ["report.html"])
    assert contents(tmp_path) == {"mine.csv": "mine", "out/report.html": "new"}


def test_a_file_is_not_a_folder(tmp_path):
    (tmp_path / "out").write_text("")
    with pytest.raises(InputError, match="Cannot write in the folder"):
        make_folder(tmp_path / "out")
