"""The best settings for a time an image, as measured on this machine."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from oodgate import defaults
from oodgate.calibrate.build import Outcome, calibrate
from oodgate.calibrate.exits import SHARES
from oodgate.calibrate.own_models import require_unseen_images
from oodgate.errors import ImageError, UsageError
from oodgate.gate import Gate
from oodgate.imaging.image_set import Images, ImageSet, image_set, several
from oodgate.imaging.sifting import sift
from oodgate.store import Calibration
from oodgate.zoo.runtime import INT8, Runtime
from oodgate.zoo.spec import Zoo, load_zoo

_SIZES = (1, 0.75, 0.5)  # of the zoo's own input
_SAMPLE, _TIMED = 45, 12
_ALPHA = 0.1  # of the calibration that is only timed, so that few images will do


@dataclass(frozen=True)
class Cost:
    """Milliseconds for a lone image, from its file to its verdict."""

    full: float
    first: float = math.inf
    both: float = math.inf

    def at(self, share: float) -> float:
        return share * self.first + (1 - share) * self.both if share else self.full

    def exit_for(self, budget: float) -> float | None:
        """The least that fits, since each exit may be a miss."""
        return next((x for x in (0, *sorted(SHARES)) if self.at(x) <= budget), None)


def calibrate_within(
    milliseconds: float, folder: Images, zoo: str | Path | Zoo = defaults.ZOO, **options: Any
) -> Outcome:
    """`calibrate`, with its options, at the first setting that fits. They give up ever more."""
    if not 0 < milliseconds < math.inf:
        raise UsageError(f"--within takes a time in milliseconds, such as 25, not {milliseconds:g}")
    if options.pop("exit", None) is not None:
        raise UsageError("--within chooses the exit, so it does not go with --exit")
    if options.get("calibration_images") is None:
        require_unseen_images(load_zoo(zoo))
    others = [*several(options.get("ood", ())), *filter(None, [options.get("calibration_images")])]
    images, _ = sift(image_set(folder, others, options.get("channels", "rgb")), "reference")
    rows = np.random.default_rng(0).permutation(len(images))[:_SAMPLE]
    sample = images.only([images.paths[row] for row in rows])
    lines, chosen = list[str](), None
    for name, spec, runtime in _settings(load_zoo(zoo), options.pop("runtime", None) or Runtime()):
        if chosen and runtime.precision == INT8:
            continue  # it takes a minute to try
        cost = cost_of(_quickly(sample, spec, runtime, options), runtime, sample)
        share, result = cost.exit_for(milliseconds), "too slow"
        if chosen:
            result = "not needed"
        elif share is not None:
            if spec.cascade and share:
                cascade = spec.cascade.model_copy(update={"most": share, "exit": None})
                spec = spec.model_copy(update={"cascade": cascade})
            made = calibrate(folder, spec, runtime=runtime, exit=None if share else 0, **options)
            if made.calibration.manifest.zoo.exit < share:
                result = f"needs {share:.0%} to exit, which would let too many outliers through"
            else:
                chosen, result = made, f"chosen: {cost.at(share):.0f} ms, with {share:.0%} exiting"
        least = f"{cost.at(SHARES[0]):.0f}" if cost.first < math.inf else "-"
        lines.append(f"  {name:16}{cost.full:>9.0f}{least:>13}  {result}")
    table = [f"  {'ms an image':16}{'full look':>9}{f'{SHARES[0]:.0%} exiting':>13}", *lines]
    if chosen is None:
        advice = "Allow more time or more --threads, or try a smaller --zoo"
        raise UsageError(
            "\n".join([f"no setting fits {milliseconds:g} ms here. {advice}.", *table])
        )
    opening = f"For {milliseconds:g} ms an image, on average over normal traffic on this machine:"
    return replace(chosen, notes=[*chosen.notes, opening, *table])


def _settings(zoo: Zoo, runtime: Runtime) -> Iterator[tuple[str, Zoo, Runtime]]:
    """int8 costs fewer outliers than a smaller input does, so it is tried first."""
    sides = {name: x.whole_frame for name, x in zoo.full_look.models.items() if x.whole_frame}
    may_quantise = runtime.engine in (None, "openvino") and runtime.device != "cuda"
    runtimes = [runtime]
    if runtime.precision is None and may_quantise and find_spec("nncf"):
        runtimes.append(replace(runtime, precision=INT8))
    for size in _SIZES if sides else _SIZES[:1]:
        smaller = {name: max(32, round(size * side)) for name, side in sides.items()}
        models = {x: zoo.models[x].model_copy(update={"whole_frame": smaller[x]}) for x in sides}
        spec = zoo.model_copy(update={"models": zoo.models | models}).framed((1, 1))
        name = f"{max(smaller.values())} px" if sides else zoo.name
        yield from ((f"{name}, {x.precision}" if x.precision else name, spec, x) for x in runtimes)


def _quickly(sample: ImageSet, zoo: Zoo, runtime: Runtime, options: dict[str, Any]) -> Calibration:
    """One that costs about what the real one will. A model's training images do no harm here."""
    untrained = {
        x: y.model_copy(update={"trained_on_reference": False}) for x, y in zoo.models.items()
    }
    zoo = zoo.model_copy(update={"models": untrained, "per_class": False, "tune_weights": False})
    share = SHARES[0] if zoo.cascade and not options.get("per_class") else None
    shape = {x: options[x] for x in ("mask", "smallest_flaw", "labels", "progress") if x in options}
    return calibrate(sample, zoo, alpha=_ALPHA, runtime=runtime, exit=share, **shape).calibration


def cost_of(calibration: Calibration, runtime: Runtime, sample: ImageSet) -> Cost:
    gate, zoo = Gate(calibration, runtime, alpha=_ALPHA), calibration.manifest.zoo

    def timed(models: Sequence[str] | None = None) -> float:
        times = []
        for path in sample.paths[:_TIMED]:
            try:
                data, start = sample.read(path), time.perf_counter()
                inputs = [gate.models.prepare(data, sample.max_pixels)]
            except ImageError:
                continue
            if models is None:
                gate.examine(inputs)
            else:
                gate.detectors.each(
                    {x: y for name in models for x, y in gate.models.run_one(name, inputs).items()}
                )
            times.append(1000 * (time.perf_counter() - start))
        return float(np.median(times))

    if not zoo.cascade or gate.models.indexes.device:  # on a GPU, an exit saves nothing
        return Cost(timed())
    return Cost(timed(list(zoo.full_look.models)), timed(zoo.first_look), timed())
