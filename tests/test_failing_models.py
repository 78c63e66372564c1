"""A real server, whose model breaks when a file tells it to."""

import pytest

from oodgate import Runtime, open_store
from oodgate.calibrate import calibrate
from support import Server, assert_problem, digit, encode, metric, wait_for, write_digits, write_zoo

MODEL = """
import pathlib, time, torch

SWITCH = pathlib.Path(__file__).with_name("switch")

class Fragile(torch.nn.Module):
    def forward(self, batch):
        while (state := SWITCH.read_text()) == "hang":
            time.sleep(0.02)
        if state == "throw" or batch.min() > 0.999:
            raise RuntimeError("out of order")
        features = torch.nn.functional.adaptive_avg_pool2d(batch, 4).flatten(1)
        return features * float("nan") if state == "nan" else features
"""
ZOO = """
[models.fragile]
factory = "model.py:Fragile"
preprocessing = { size = 16, mean = 0, std = 1 }
detectors = [{ score = "knn" }]
"""


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    home = tmp_path_factory.mktemp("fragile")
    (home / "model.py").write_text(MODEL)
    (home / "switch").write_text("")
    images, zoo = write_digits(home / "images", range(60)), write_zoo(home, ZOO)
    open_store(home / "store").save(calibrate(images, zoo, runtime=Runtime("torch")).calibration)
    with Server("--store", home / "store", "--timeout", 2, "--device", "cpu") as server:
        server.switch = home / "switch"
        yield server


@pytest.mark.parametrize(
    ("state", "status", "words", "alive"),
    [
        ("throw", 500, "out of order", 200),
        ("nan", 500, "not finite", 200),
        ("hang", 503, "no verdict within 2 seconds", 503),
    ],
)
def test_there_is_no_verdict_and_the_probes_say_so(fragile, normal, state, status, words, alive):
    fragile.switch.write_text(state)
    assert_problem(fragile.post("/detect", content=normal), status, words)
    wait_for(lambda: fragile.get("/readyz").status_code == 503)
    assert fragile.get("/healthz").status_code == alive
    assert metric(fragile, "models_up") == 0
    assert fragile.post("/detect/batch", files={"a": normal}).status_code == 500

    fragile.switch.write_text("")
    wait_for(lambda: fragile.get("/readyz").status_code == 200)  # with no traffic to show it
    assert fragile.post("/detect", content=normal).status_code == 200
    assert metric(fragile, "models_up") == 1


def test_one_image_cannot_take_a_replica_out(fragile):
    runs, complaints = metric(fragile, "batch_size_count"), fragile.output.count("Not ready")
    blank = encode(digit(0).point(lambda _: 255))
    assert_problem(fragile.post("/detect", content=blank), 500, "out of order")
    wait_for(lambda: metric(fragile, 'stage_seconds_count{stage="models"}') >= runs + 2)
    assert fragile.get("/readyz").status_code == 200
    assert fragile.output.count("Not ready") == complaints
