import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from phenorisk.errors import InputError
from phenorisk.storage import FORMAT_VERSION, ModelFile, attach, model_file, read_model, write_model

MODEL = ModelFile("hifm", {"outcomes": ["décès", "sepsis"], "seed": None}, {"loadings": np.arange(6.0).reshape(2, 3)})


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.phenorisk"
    write_model(path, MODEL)
    return path


def rewrite(path, changes):
    """Replace entries of a saved file, or remove those given as None."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()} | changes
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            if content is not None:
                archive.writestr(name, content)


def edit_manifest(path, **changes):
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read("model.json"))
    rewrite(path, {"model.json": json.dumps(manifest | changes)})


@given(array=arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_any_plain_array_comes_back_exactly(tmp_path_factory, array):
    path = tmp_path_factory.mktemp("model") / "model.phenorisk"
    write_model(path, ModelFile("gfa", MODEL.metadata, {"view/loadings": array.T}))
    loaded = read_model(path)
    assert (loaded.kind, loaded.metadata) == ("gfa", MODEL.metadata)
    np.testing.assert_array_equal(loaded.arrays["view/loadings"], array.T, strict=True)
    assert loaded.arrays["view/loadings"].flags.writeable


def test_the_bytes_depend_on_the_model_alone(tmp_path):
    one, two = np.ones(2), np.zeros(3)
    write_model(tmp_path / "a", ModelFile("hitf", {}, {"one": one, "two": two}))
    write_model(tmp_path / "b", ModelFile("hitf", {}, {"two": two, "one": one}))
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    with zipfile.ZipFile(tmp_path / "a") as archive:
        assert {entry.date_time[0] for entry in archive.infolist()} == {1980}


def test_every_truncation_is_refused(saved):
    content = saved.read_bytes()
    for length in range(len(content)):
        saved.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"model\.phenorisk"):
            read_model(saved)


@pytest.mark.parametrize("flip", [0x01, 0x08, 0xFF])
def test_a_changed_byte_is_refused_or_harmless(saved, flip):
    content = saved.read_bytes()
    for position in range(len(content)):
        changed = bytearray(content)
        changed[position] ^= flip
        saved.write_bytes(changed)
        try:
            loaded = read_model(saved)
        except InputError:
            continue
        assert loaded.metadata == MODEL.metadata
        np.testing.assert_array_equal(loaded.arrays["loadings"], MODEL.arrays["loadings"])


def test_a_newer_format_asks_for_an_upgrade(saved):
    edit_manifest(saved, format_version=FORMAT_VERSION + 1, package_version="9.0")
    with pytest.raises(InputError, match=r"phenorisk 9\.0.*upgrade"):
        read_model(saved)


@pytest.mark.parametrize("changes", [{"model.json": None}, {"model.json": "[]"}, {"model.json": '{"format": "other"}'}])
def test_another_programs_zip_is_foreign(saved, changes):
    rewrite(saved, changes)
    with pytest.raises(InputError, match="not a phenorisk model"):
        read_model(saved)


def test_a_table_is_foreign_and_a_missing_file_is_named(tmp_path):
    (tmp_path / "patients.csv").write_text("age\n70\n")
    with pytest.raises(InputError, match="not a phenorisk model"):
        read_model(tmp_path / "patients.csv")
    with pytest.raises(InputError, match=r"Cannot read the model file .*absent"):
        read_model(tmp_path / "absent")


@pytest.mark.parametrize("changes", [{"arrays": ["absent"]}, {"metadata": []}, {"format_version": "one"}])
def test_an_inconsistent_manifest_is_damage(saved, changes):
    edit_manifest(saved, **changes)
    with pytest.raises(InputError, match="damaged"):
        read_model(saved)


def test_objects_are_neither_written_nor_unpickled(saved):
    objects = np.array([{"a": 1}], dtype=object)
    with pytest.raises(ValueError, match="pickle"):
        write_model(saved, ModelFile("hifm", {}, {"loadings": objects}))
    stream = io.BytesIO()
    np.save(stream, objects, allow_pickle=True)
    rewrite(saved, {"arrays/loadings.npy": stream.getvalue()})
    with pytest.raises(InputError, match="damaged"):
        read_model(saved)


def test_a_header_that_claims_terabytes_allocates_nothing(saved):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    rewrite(saved, {"arrays/loadings.npy": stream.getvalue()})
    with pytest.raises(InputError, match="size differs"):
        read_model(saved)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_MANIFEST_BYTES"])
def test_an_oversized_file_is_neither_read_nor_written(saved, monkeypatch, limit):
    monkeypatch.setattr(model_file, limit, 100)
    with pytest.raises(InputError, match="too large"):
        read_model(saved)
    with pytest.raises(InputError, match="too large"):
        write_model(saved.with_name("new"), MODEL)
    assert not saved.with_name("new").exists()


def test_an_attached_model_keeps_its_own_arrays(tmp_path):
    write_model(path := tmp_path / "both", ModelFile("first", {}, {"x": np.ones(2)}))
    attach(path, {"other": ModelFile("second", {"a": 1}, {"x": np.zeros(3)})})
    both = read_model(path)
    other = both.attached["other"]
    assert (both.kind, both.arrays["x"].tolist()) == ("first", [1, 1])
    assert (other.kind, other.metadata, other.arrays["x"].tolist()) == ("second", {"a": 1}, [0, 0, 0])
