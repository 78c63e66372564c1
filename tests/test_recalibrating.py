"""What `recalibrate` notices in its images, and what it leaves alone."""

import base64
import contextlib
import dataclasses
import http.client
import json

import pytest
from PIL import Image, ImageEnhance

from oodgate import Gate, open_store
from oodgate.calibrate import calibrate, recalibrate
from oodgate.store.image_vectors import KeptOutputs
from support import Server, digit, encode, metric, oodgate, photo, wait_for, write_digits


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("fresh"), range(300, 420), flat=True)


def test_fresh_normal_images_bring_no_warning(gate, fresh):
    notes = " ".join(recalibrate(gate, fresh).notes)
    assert "far above" not in notes
    assert "look much like" not in notes


def test_outliers_among_them_are_named(gate, tmp_path):
    write_digits(tmp_path, range(300, 380), flat=True)
    for i in range(30):
        photo(i % 2).crop((15 * i, 9 * i, 15 * i + 120, 9 * i + 120)).save(
            tmp_path / f"odd-{i}.png"
        )
    [warning] = [x for x in recalibrate(gate, tmp_path).notes if "far above alpha" in x]
    assert warning.count("odd-") == 10


@pytest.mark.parametrize("kept", [True, False], ids=["format 2", "format 1"])
def test_look_alikes_of_reference_images_are_noticed(gate, tmp_path, kept):
    for number in range(60):
        ImageEnhance.Brightness(digit(number)).enhance(0.98).save(tmp_path / f"{number}.png")
    if not kept:
        gate = Gate(dataclasses.replace(gate.calibration, kept=KeptOutputs()), gate.models)
    assert "look much like a reference image" in " ".join(recalibrate(gate, tmp_path).notes)


def test_alpha_is_checked_against_the_new_images(digits, fresh, tmp_path):
    open_store(tmp_path).save(calibration := calibrate(digits, "tiny", split=True).calibration)
    assert calibration.manifest.calibration_images < 111 <= 120
    result = oodgate("recalibrate", fresh, "--store", tmp_path, "--alpha", 0.009)
    assert open_store(tmp_path).load().manifest.alpha == 0.009, result.stderr


def test_the_gates_limit_on_pixels_holds(gate, tmp_path):
    write_digits(tmp_path, range(300, 330), flat=True)
    photo().rotate(17).save(tmp_path / "large.png")
    [skipped] = recalibrate(Gate(gate.calibration, gate.models, max_pixels=5000), tmp_path).skipped
    assert "over the limit" in skipped.reason


def test_over_http_it_keeps_to_the_memory_and_leaves_a_rollback_alone(calibration, tmp_path):
    second = dataclasses.replace(calibration, scores=calibration.scores * 0.9)
    (store := open_store(tmp_path)).save(calibration)
    store.save(second)
    heavy, too_heavy = (encode(Image.new("RGB", (side, side))) for side in (3000, 5000))
    images = [too_heavy, heavy, *(encode(digit(x)) for x in range(300, 330))]
    body = json.dumps({"images": [base64.b64encode(x).decode() for x in images]}).encode()
    with (
        Server("--store", tmp_path, "--admin-key", "key", "--max-decode-mib", 64) as server,
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as client,
    ):
        headers = {"X-API-Key": "key", "Content-Length": len(body)}
        client.request("POST", "/recalibrate?activte=true", body[:-1], headers)
        wait_for(lambda: metric(server, "queue_requests") == 1)
        store.activate(calibration.id)
        client.send(body[-1:])
        reply = json.load(client.getresponse())
    assert (reply["active"], store.active()) == (False, calibration.id)
    assert reply["calibration"] in store.versions()
    assert "another version was" in reply["notes"][-2]
    assert "Did you mean 'activate'?" in reply["notes"][-1]
    assert list(reply["skipped"]) == ["0"]
    assert "over the limit of 64 MiB" in reply["skipped"]["0"]
