"""Running the models over a calibration's images: here or on a cluster, and as they will serve."""

from dataclasses import replace

from oodgate.calibrate.quantising import check_available, quantise
from oodgate.calibrate.samples import Part, Samples, Sources
from oodgate.errors import CalibrationError
from oodgate.features.cluster import prefetch
from oodgate.features.extraction import Extracted, Progress, extract
from oodgate.features.models import Models
from oodgate.imaging.framing import typical_range, typical_shape
from oodgate.imaging.image_set import ImageSet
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
    """The images are read again if the reference images call for other models than the first.

    Only after the split is it known which images may set the input's shape and any ranges.
    """
    int8 = runtime.precision == INT8
    if int8:
        check_available(runtime.engine, runtime.device)
    plain = replace(runtime, precision=None, device="cpu") if int8 else runtime
    first = models = Models(_framed(zoo, sources.sets[0]), plain)
    if ray is not None:
        for images in sources.sets:
            prefetch(models, images, ray, progress)
    samples = sources.read(models, use_labels, seed, progress)

    reference = samples.reference.images.files
    if (framed := _framed(zoo, reference)) != models.zoo:
        models = Models(framed, plain)
    if int8:
        graphs = quantise(models, reference, progress)
        models = Models(framed, replace(runtime, device="cpu"), quantised=graphs)
    if models is first:
        return models, samples

    def again(before: Extracted, name: str) -> Extracted:
        if ray is not None:
            prefetch(models, before.files, ray, progress)
        task = f"{name}, in {'int8' if int8 else 'their own shape and range'}"
        images, lost = extract(models, before.files, task, progress)
        if lost:
            raise CalibrationError(f"{lost[0].path} changed meanwhile: {lost[0].reason}")
        return images

    fitted, tested = samples.reference, samples.calibration
    return models, replace(
        samples,
        reference=Part(again(fitted.images, "Reference images"), fitted.groups),
        calibration=Part(again(tested.images, "Calibration images"), tested.groups),
        outliers=again(samples.outliers, "Known outliers") if samples.outliers else None,
    )


def _framed(zoo: Zoo, images: ImageSet) -> Zoo:
    adapts = any(spec.whole_frame for spec in zoo.models.values())
    if adapts:
        zoo = zoo.framed(typical_shape(images))
    # A model that was trained on these images has seen them without a range.
    if zoo.deep_range or any(spec.trained_on_reference for spec in zoo.models.values()):
        return zoo
    return zoo.model_copy(update={"deep_range": typical_range(images)})
