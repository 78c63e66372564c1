"""What a version was made from: the versions before it, and the records that it has learnt."""

from typing import Self

from oodgate.schema import Strict


class Provenance(Strict):
    """Records are named by their ids, which begin with their time. The oldest come first."""

    lineage: tuple[str, ...] = ()
    """The other versions that come from the same `calibrate`, as far as this one knows of them."""
    same_folder: tuple[str, ...] = ()
    """Those of them that share its last `calibrate` or `recalibrate`. Traffic that they judged is
    newer than that folder. This stands for a clock, so that the same images give the same id."""
    adopted: tuple[str, ...] = ()
    """Versions of other lineages, whose records the user has asked it to learn from."""
    calibration_records: tuple[str, ...] = ()
    """Its calibration images, in the order of the table's rows, if they came from records."""
    passed_over: tuple[str, ...] = ()
    """The outliers that lay between those. If corrected, they belong in the table."""
    retracted: tuple[str, ...] = ()
    """Known outliers of earlier versions whose label was seen to have been taken back."""
    false_alarms: tuple[str, ...] = ()
    """The records that are among its reference images."""
    marks: str = ""
    """A hash of the marks on its outliers."""

    def after(self, parent: str) -> Self:
        """For a version that is made from the one with this provenance and that id."""
        grown = {x: (*getattr(self, x), parent) for x in ("lineage", "same_folder")}
        return self.model_copy(update=grown)

    def recalibrated(self) -> Self:
        return self.model_copy(
            update=dict.fromkeys(("same_folder", "calibration_records", "passed_over"), ())
        )
