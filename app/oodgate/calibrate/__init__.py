"""Building a calibration from a folder of normal images."""

from oodgate.aliases import former_names
from oodgate.calibrate.build import Outcome, calibrate
from oodgate.calibrate.refresh import recalibrate

__all__ = ["Outcome", "calibrate", "recalibrate"]
__getattr__ = former_names(__name__)
