import dataclasses
import errno
import os

import numpy as np
import pytest
import safetensors.numpy

from oodgate import open_store
from oodgate.errors import CalibrationError, NoCalibrationError, StoreError
from oodgate.store import Calibration


@pytest.fixture
def empty(tmp_path):
    return open_store(tmp_path / "store")


@pytest.fixture
def other(calibration):
    return dataclasses.replace(calibration, scores=calibration.scores + 1)


class TestEveryStore:
    def test_a_calibration_comes_back_whole(self, empty, calibration):
        empty.save(calibration)
        loaded = empty.load()
        assert loaded.id == calibration.id
        assert loaded.manifest == calibration.manifest
        assert loaded.to_bytes() == calibration.to_bytes()

    def test_versions_and_the_active_one(self, empty, calibration, other):
        empty.save(calibration)
        empty.save(other, activate=False)
        assert list(empty.versions()) == [calibration.id, other.id]
        assert empty.load().id == calibration.id
        empty.activate(other.id)
        assert np.array_equal(empty.load().scores, other.scores)
        assert np.array_equal(empty.load(calibration.id).scores, calibration.scores)

    def test_an_empty_store_says_what_to_do(self, empty):
        assert (empty.active(), empty.versions()) == (None, {})
        with pytest.raises(NoCalibrationError, match="oodgate calibrate DIR"):
            empty.load()

    @pytest.mark.parametrize("version", ["0123456789ab", "../active"])
    def test_an_unknown_version_changes_nothing(self, empty, calibration, version):
        empty.save(calibration)
        for action in (empty.load, empty.activate):
            with pytest.raises(NoCalibrationError, match="has no calibration"):
                action(version)
        assert empty.active() == calibration.id


@pytest.mark.parametrize("damage", [lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: b""])
def test_a_damaged_file_is_refused_and_can_be_replaced(tmp_path, calibration, damage):
    store = open_store(tmp_path)
    store.save(calibration)
    [file] = tmp_path.glob("*.safetensors")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(CalibrationError, match=f"calibration {calibration.id} .* is damaged"):
        store.load()
    store.save(calibration)
    assert store.load().id == calibration.id


def test_a_full_disk_leaves_the_store_as_it_was(tmp_path, calibration, other, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store = open_store(tmp_path)
    store.save(calibration)
    before = sorted(tmp_path.iterdir())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="No space left"):
        store.save(other)
    assert sorted(tmp_path.iterdir()) == before
    assert store.load().id == calibration.id


def test_a_later_format_is_refused_by_name(calibration):
    data = calibration.to_bytes().replace(rb"\"format\": 1", rb"\"format\": 7")
    with pytest.raises(CalibrationError, match="has format 7, and this release reads format 1"):
        Calibration.from_bytes(data)


def test_other_safetensors_files_are_refused():
    with pytest.raises(CalibrationError, match="not a calibration"):
        Calibration.from_bytes(safetensors.numpy.save({"weight": np.zeros(3)}))
