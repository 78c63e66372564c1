"""Images from live traffic, kept with their verdicts, to be labelled and learnt from."""

from oodgate.records.entries import Filter, ImageRecord, Label
from oodgate.records.records import Records

__all__ = ["Filter", "ImageRecord", "Label", "Records"]
