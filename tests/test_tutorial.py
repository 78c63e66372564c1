"""The tutorial's own commands, in one shell. Only the ports and the size of the zoo differ."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from classifier import Classifier
from support import ROOT, free_port, photo, tool, write_digits


def test_it_ends_with_a_blocked_outlier(digits, tmp_path):
    (tmp_path / "normal").symlink_to(digits)
    write_digits(tmp_path / "held-back", range(300, 330))
    (tmp_path / "odd").mkdir()
    for number in range(6):
        photo().crop((60 * number, 0, 60 * number + 200, 200)).save(tmp_path / f"odd/{number}.jpg")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    script = "set -eo pipefail; trap 'kill $(jobs -p)' EXIT\n" + "".join(blocks)
    folders = [Path(sys.executable).parent, Path(tool("curl")).parent, os.environ["PATH"]]
    variables = {"PATH": os.pathsep.join(map(str, folders)), "OODGATE_ZOO": "tiny", "no_proxy": "*"}
    variables["OODGATE_PORT"] = api = str(free_port())

    with Classifier() as classifier:
        changes = {"8000": api, "8080": str(free_port()), "http://localhost:9000": classifier.url}
        script = re.sub("|".join(changes), lambda found: changes[found[0]], script)
        result = subprocess.run(
            ["bash", "-c", script],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=600,
        )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1])["status"] == 422
    assert len(classifier.seen) == 6
