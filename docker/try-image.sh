#!/usr/bin/env bash
# Builds the `offline` image with buildah, on a base from debootstrap, and runs the demo in it as
# user 10001, with no network. BUILD_FLAGS go to `buildah build`, such as --build-arg TORCH_INDEX=…
set -euo pipefail
cd "$(dirname "$0")/.."

export BUILDAH_ISOLATION=chroot  # so it needs no container runtime either
base=localhost/oodgate-base
if ! buildah inspect --type image $base >/dev/null 2>&1; then
    container=$(buildah from scratch)
    debootstrap --variant=minbase --include=ca-certificates,python-is-python3,python3-venv \
        "${SUITE:-bookworm}" "$(buildah mount "$container")"
    buildah commit --rm "$container" $base
fi

# shellcheck disable=SC2086
buildah build --format docker --build-arg BASE=$base ${BUILD_FLAGS:-} \
    --target offline --tag oodgate:offline .

container=$(buildah from localhost/oodgate:offline)
trap 'buildah rm "$container" >/dev/null' EXIT
offline() { unshare --net sh -c 'ip link set lo up && exec "$@"' offline "$@"; }
offline buildah run "$container" -- sh -ec '
    test "$(id -u)" = 10001
    oodgate serve --demo &
    until python /opt/healthcheck.py 2>/dev/null; do kill -0 $!; sleep 1; done
    python -c "
import oodgate
gate = oodgate.Client(\"http://127.0.0.1:8000\")
verdicts = [gate.detect(f\"demo/samples/{x}.png\").verdict for x in (\"normal-1\", \"outlier-stain\")]
assert verdicts == [\"id\", \"ood\"], verdicts
print(\"The image works: a normal sample passes, and the stain is flagged.\")"
    kill $!
'
