"""The wheel, away from the checkout. Its dependencies come from the tests' own environment."""

import json
import subprocess
import sys
import tomllib
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

import support
from support import ROOT, Server, oodgate, write_digits, write_zoo


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder, ROOT], check=True, capture_output=True)
    return folder


def test_it_runs_offline_beside_the_users_own_modules(installed, gate, normal, tmp_path):
    for name in ("app.py", "models.py"):
        (tmp_path / name).write_text("raise SystemExit('the gate imported a module of the user')")
    write_digits(tmp_path / "photos", range(60))
    there = {"cwd": tmp_path, "PYTHONPATH": str(installed), "HF_HUB_OFFLINE": "1"}
    there["HF_HOME"] = str(tmp_path / "no weights")  # the cached graphs are enough

    unknown = oodgate("calibrate", "photos", "--zoo", "huge", **there)
    assert "(default, fast, fine, large, tiny)" in unknown.stderr
    assert oodgate("calibrate", "photos", "--zoo", "tiny", **there).returncode == 0
    (tmp_path / "digit.png").write_bytes(normal)
    line = json.loads(oodgate("detect", "digit.png", "--json", **there).stdout)
    with Server(**there) as server:
        assert server.post("/detect", content=normal).json() | {"path": "digit.png"} == line
        assert server.get("/console/main.js").status_code == 200

    source = {x.relative_to(ROOT / "app") for x in ROOT.glob("app/**/*.*") if x.suffix != ".pyc"}
    assert {path for path in source if not (installed / path).exists()} == set()


def test_a_missing_model_is_named_with_a_remedy(digits, tmp_path):
    text = '[models.mine]\ntimm = "resnet18.a1_in1k"\ndetectors = [{ score = "knn" }]'
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "OODGATE_CACHE": str(tmp_path)}
    result = oodgate(
        "calibrate", digits, "--zoo", write_zoo(tmp_path, text), cwd=tmp_path, **offline
    )
    assert result.returncode == 1
    assert "Error: model 'mine': cannot load timm 'resnet18.a1_in1k'" in result.stderr
    assert "export --with-models" in result.stderr
    assert "Traceback" not in result.stderr


def project(name):
    return tomllib.loads((ROOT / name / "pyproject.toml").read_text())["project"]


def light_install(name, folder):
    """A command for a Python that has this distribution, what that requires, and nothing more."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder, ROOT / "packages" / name], check=True)
    pending = list(map(Requirement, project(f"packages/{name}")["dependencies"]))
    while pending:
        found = distribution((wanted := pending.pop()).name)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(found.locate_file(top))
        for more in map(Requirement, found.requires or ()):
            extras = ["", *wanted.extras]
            if not more.marker or any(more.marker.evaluate({"extra": x}) for x in extras):
                pending.append(more)
    return ["env", f"PYTHONPATH={folder}", sys.executable, "-S"]


@pytest.mark.parametrize("name", ["serving", "client"])
def test_the_light_distributions_ask_for_the_same_versions(name):
    whole = project(".")
    known = {*whole["dependencies"], *whole["optional-dependencies"]["cpu"]}
    assert set(project(f"packages/{name}")["dependencies"]) <= known


def test_serving_without_torch_and_asking_without_a_model(
    store, gate, outlier, tmp_path, monkeypatch
):
    assert (
        oodgate(
            "calibrations", "export", tmp_path / "gate.zip", "--with-models", "--store", store
        ).returncode
        == 0
    )
    serving, client = (light_install(name, tmp_path / name) for name in ("serving", "client"))
    assert not (tmp_path / "serving" / "torch").exists()
    monkeypatch.setattr(support, "COMMAND", [*serving, "-m", "oodgate"])
    there = {"cwd": tmp_path, "HF_HUB_OFFLINE": "1", "OODGATE_CACHE": str(tmp_path / "cache")}
    (tmp_path / "a.jpg").write_bytes(outlier)
    assert "export --with-models" in oodgate("detect", "a.jpg", "--store", store, **there).stderr
    imported = oodgate("calibrations", "import", "gate.zip", **there)
    assert imported.returncode == 0, imported.stderr

    script = "import oodgate, sys; print(oodgate.Client(sys.argv[1]).detect('a.jpg').p_value)"
    with Server("--record", "records.sqlite", **there) as server:
        answer = subprocess.check_output([*client, "-c", script, server.url], cwd=tmp_path)
    assert float(answer) == gate.detect(outlier).p_value
