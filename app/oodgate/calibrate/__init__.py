"""Building a calibration from a folder of normal images."""

from oodgate.calibrate.build import Outcome, calibrate
from oodgate.calibrate.refresh import recalibrate

__all__ = ["Outcome", "calibrate", "recalibrate"]
