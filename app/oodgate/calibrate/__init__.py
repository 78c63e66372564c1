"""Building a calibration from a folder of normal images."""

from oodgate.calibrate.build import Outcome, calibrate

__all__ = ["Outcome", "calibrate"]
