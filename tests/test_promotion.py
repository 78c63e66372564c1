"""The check before an activation, the history, going back, and the switches, in every store."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest

from oodgate import open_store
from oodgate.calibrate import calibrate
from oodgate.errors import ConflictError, NoCalibrationError, UsageError
from oodgate.gate.promotion import flagged_of_normal, promote, roll_back, rollback_target, switch
from oodgate.store.image_vectors import KeptOutputs
from support import FIXTURES, oodgate, write_digits
from traffic import clouds


@pytest.fixture(scope="module")
def unrelated():
    return calibrate(clouds(range(90)), "tiny").calibration


@pytest.fixture(scope="module")
def related(tmp_path_factory):
    return calibrate(
        write_digits(tmp_path_factory.mktemp("more"), range(400, 520)), "tiny", split=True
    ).calibration


@pytest.fixture
def stocked(location, calibration, related, unrelated):
    (store := open_store(location)).save(calibration)
    for other in (related, unrelated):
        store.save(other, activate=False)
    return store


def go_back(store):
    active, earlier = rollback_target(store)
    roll_back(store, active, store.load(earlier))
    return store.active()


def test_an_unrelated_version_goes_live_with_a_warning(stocked, calibration, related, unrelated):
    assert promote(stocked, related, note="May").warnings == []
    [warning] = promote(stocked, unrelated).warnings
    assert f"flags 100% of the images that {related.id} found normal" in warning
    assert [(x.previous, x.calibration, x.note) for x in stocked.history()] == [
        (None, calibration.id, ""),
        (calibration.id, related.id, "May"),
        (related.id, unrelated.id, ""),
    ]
    assert [go_back(stocked), go_back(stocked)] == [related.id, calibration.id]
    with pytest.raises(ConflictError, match="no version before"):
        go_back(stocked)


def test_a_protected_store_refuses_unless_forced(stocked, related, unrelated):
    switch(stocked, {"protected": True})
    assert promote(stocked, related).active
    for way in (lambda: promote(stocked, unrelated), lambda: stocked.save(unrelated)):
        with pytest.raises(ConflictError, match="is protected"):
            way()
    assert stocked.active() == related.id
    assert promote(stocked, unrelated, force=True).warnings
    assert go_back(stocked) == related.id
    assert [x.action for x in stocked.history()][1:] == ["switch", "activate", "force", "rollback"]


def test_slow_work_does_not_undo_an_activation(stocked, calibration, related, unrelated):
    promote(stocked, related)
    assert not promote(stocked, unrelated, after=calibration.id).active
    assert stocked.active() == related.id


def test_a_deleted_version_is_not_gone_back_to(stocked, calibration, related):
    promote(stocked, related)
    stocked.delete(calibration.id)
    with pytest.raises(NoCalibrationError, match="has been deleted"):
        go_back(stocked)


def test_activations_by_an_older_release_are_gone_back_through(
    tmp_path, calibration, related, unrelated
):
    store = open_store(tmp_path)
    for version in (calibration, unrelated, related):
        store.save(version, activate=False)
    (tmp_path / "active").write_text(calibration.id)
    promote(store, related)
    with (tmp_path / "history.jsonl").open("a") as file:
        file.write('{"time": "2026-')
    (tmp_path / "active").write_text(unrelated.id)
    assert [go_back(store), go_back(store)] == [related.id, calibration.id]


def test_the_check_works_across_formats_and_says_when_it_cannot(
    calibration, related, unrelated, tmp_path
):
    as_format_1 = dataclasses.replace(calibration, kept=KeptOutputs())
    assert flagged_of_normal(as_format_1, related, 0.05) < 0.2
    assert flagged_of_normal(as_format_1, unrelated, 0.05) > 0.9
    (store := open_store(tmp_path / "store")).save(calibration)
    other = store.add((FIXTURES / "format-1-head.safetensors").read_bytes())  # of another layer
    assert "cannot be checked" in promote(store, other).warnings[0]


def test_switches_are_checked_and_none_is_lost(stocked, calibration, related):
    for changes, error in [
        ({"alpha": 0.001}, "could never flag"),
        ({"alpha": 5}, "between 0 and 1"),
        ({"mode": "off"}, "mode"),
        ({"candidate": calibration.id}, "other than the active"),
        ({"candidate_share": 2}, "candidate_share"),
    ]:
        with pytest.raises(UsageError, match=error):
            switch(stocked, changes)
    wanted = {"mode": "shadow", "alpha": 0.02, "candidate": related.id, "protected": True}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: switch(stocked, dict([x])), wanted.items()))
    assert stocked.switches().model_dump(include=set(wanted)) == wanted
    assert {x: y for event in stocked.history() for x, y in event.switched.items()} == wanted
    with pytest.raises(ConflictError, match="could never flag"):  # it has 40 calibration images
        promote(stocked, related)


def test_a_full_redis_still_goes_back_and_switches(redis_server, calibration, related, tmp_path):
    (store := open_store(f"{redis_server.url}?prefix={tmp_path}")).save(calibration)
    store.save(related)
    redis_server.client.config_set("maxmemory", 1)
    try:
        assert go_back(store) == calibration.id
        assert switch(store, {"mode": "shadow"}).mode == "shadow"
    finally:
        redis_server.client.config_set("maxmemory", 0)
    assert [x.action for x in store.history()][-2:] == ["rollback", "switch"]


def test_the_commands(tmp_path, calibration):
    def run(line):
        return oodgate(*line.split(), cwd=tmp_path)

    (store := open_store(tmp_path / "calibration_store")).save(calibration)
    (tmp_path / "clouds").mkdir()
    for number, image in enumerate(clouds(range(90))):
        (tmp_path / "clouds" / f"{number}.bmp").write_bytes(image)
    assert "protected on" in run("calibrations protect").stdout
    refused = run("calibrate clouds --zoo tiny --note sky")
    assert (refused.returncode, store.active()) == (1, calibration.id)
    assert "is protected" in refused.stderr
    new = list(store.versions())[-1]
    assert (
        f"Calibration {new} is in the store calibration_store, and not activated" in refused.stdout
    )
    assert "Warning: " in run(f"calibrations activate {new} --force --no-check").stderr
    assert f"{calibration.id} is active again" in run("calibrations rollback --note oops").stdout
    assert "mode shadow, alpha 0.1" in run("switch --mode shadow --alpha 0.1").stdout
    assert run("calibrations list").stdout.splitlines()[-1].endswith("sky")
    lines = run("calibrations history").stdout.splitlines()
    assert lines[-2].split()[2:] == ["rollback", calibration.id, "from", new, "oops"]
    assert lines[-1].endswith("mode shadow, alpha 0.1")
