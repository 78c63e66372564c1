"""Running the models over a calibration's images: here or on a cluster, and as they will serve."""

from dataclasses import replace

from oodgate.calibrate.quantising import check_available, quantise
from oodgate.calibrate.samples import Part, Samples, Sources
from oodgate.errors import CalibrationError
from oodgate.features.cluster import prefetch
from oodgate.features.extraction import Progress, extract
from oodgate.features.models import Models
from oodgate.zoo.runtime import INT8, Runtime
from oodgate.zoo.spec import Zoo


def read_samples(
    sources: Sources,
    zoo: Zoo,
    runtime: Runtime,
    use_labels: bool,
    seed: int,
    ray: str | None,
    progress: Progress,
) -> tuple[Models, Samples]:
    """For int8 the images are read twice: only after the split is it known which to quantise on."""
    int8 = runtime.precision == INT8
    if int8:
        check_available(runtime.engine, runtime.device)
    models = Models(zoo, replace(runtime, precision=None, device="cpu") if int8 else runtime)
    if ray is not None:
        for images in sources.sets:
            prefetch(models, images, ray, progress)
    samples = sources.read(models, use_labels, seed, progress)
    if not int8:
        return models, samples

    graphs = quantise(models, samples.reference.images.files, progress)
    models = Models(zoo, replace(runtime, device="cpu"), quantised=graphs)

    def again(part: Part, name: str) -> Part:
        if ray is not None:
            prefetch(models, part.images.files, ray, progress)
        images, lost = extract(models, part.images.files, f"{name} images, in int8", progress)
        if lost:
            raise CalibrationError(f"{lost[0].path} changed meanwhile: {lost[0].reason}")
        return Part(images, part.groups)

    reference = again(samples.reference, "Reference")
    calibration = again(samples.calibration, "Calibration")
    return models, replace(samples, reference=reference, calibration=calibration)
