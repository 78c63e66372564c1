"""The default preset, on real images. A worse one fails these."""

import numpy as np
import pytest

from oodgate import Gate, open_store
from oodgate.calibrate import calibrate
from oodgate.evaluation import evaluate
from oodgate.imaging.image_set import ImageSet
from support import Server, encode, photo, write_digits


def test_it_catches_classes_that_it_was_not_shown(tmp_path):
    normal, test = (
        write_digits(tmp_path / "a", range(300)),
        write_digits(tmp_path / "b", range(300, 500)),
    )
    unseen = [tmp_path / "unseen" / x for x in "258"]
    unseen[0].parent.mkdir()
    for folder in unseen:
        (normal / folder.name).rename(folder)
        (test / folder.name).rename(folder / "more")
    blurred = ImageSet.in_folder(test / "0").corrupted("blur")

    def aurocs(zoo):
        gate = Gate(calibrate(normal, zoo).calibration)
        found = evaluate(gate, test, [tmp_path / "unseen", blurred]).summary.outliers
        return [x.rules[gate.rule].auroc for x in found.values()]

    (classes, blur), (worse, _) = aurocs("default"), aurocs("tiny")
    assert classes > 0.9 > worse
    assert blur > 0.95


def frame(seed):
    """A tall strip of one photograph, as a line-scan camera might give."""
    random = np.random.default_rng(seed)
    left, top, width = random.integers(0, 480), random.integers(0, 40), random.integers(120, 150)
    return photo(0).crop((left, top, left + width, top + 2.5 * width)).resize((500, 1250))


@pytest.fixture(scope="module")
def tall_server(tmp_path_factory):
    frames = ImageSet.in_memory("frames", [encode(frame(seed), "JPEG") for seed in range(120)])
    store = tmp_path_factory.mktemp("tall")
    open_store(store).save(calibrate(frames).calibration)
    with Server("--store", store) as server:
        yield server


@pytest.mark.parametrize(("left", "top"), [(20, 0), (330, 1090)])
def test_something_foreign_at_the_end_of_a_long_frame(tall_server, left, top):
    image = frame(1000)
    assert tall_server.post("/detect", content=encode(image, "JPEG")).json()["verdict"] == "id"
    image.paste(photo(1).crop((220, 110, 420, 310)).resize((160, 160)), (left, top))
    reply = tall_server.post("/detect?explain=true", content=encode(image, "JPEG")).json()
    assert (reply["verdict"], reply["active_models"][0]) == ("ood", "dinov2-small")
    heatmap = reply["explanation"]["heatmap"]
    values = np.array(heatmap["values"])
    y, x = (
        (np.add(np.unravel_index(values.argmax(), values.shape), 0.5)) / values.shape * (1250, 500)
    )
    assert left <= x <= left + 160
    assert top <= y <= top + 160
    assert values.max() > heatmap["normal_up_to"]
