import subprocess
import sys
from pkgutil import resolve_name

import pytest

from oodgate.aliases import MOVED
from oodgate.imaging import decoding


@pytest.mark.parametrize("old", [name for name in MOVED if ":" in name])
def test_an_old_name_is_the_same_object(old):
    assert resolve_name(f"oodgate.{old}") is resolve_name(f"oodgate.{MOVED[old]}")


@pytest.mark.parametrize(
    "program",
    [
        "from oodgate import images; images.decode",
        "import oodgate.serving.versions; oodgate.serving.versions.Live",
        "import oodgate.gate; oodgate.zoo.models.Models, oodgate.scoring.Scoring",
        "from oodgate.scoring import *; Examined, with_heads",
    ],
)
def test_every_way_to_import(program):
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_patch_at_an_old_path_takes_effect(monkeypatch):
    monkeypatch.setattr("oodgate.images.WORKING_SIDE", 7)
    assert decoding.WORKING_SIDE == 7


def test_a_mistake_is_still_an_error():
    with pytest.raises(ImportError):
        from oodgate.images import nothing  # noqa: F401
