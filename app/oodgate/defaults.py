"""Defaults that the library and the command line share. Importing them costs nothing."""

from typing import Literal

Pages = Literal["together", "all", "first"]
"""Of a file with several pages: one verdict on all of them, one on each, or one on the first."""

ALPHA = 0.05
RULE = "calibrated-bh"
STORE = "calibration_store"
GATE = "default"
ZOO = "default"
PAGES: Pages = "together"
DEMO_CLASSES = ("brick", "grass", "gravel")
MAX_PIXELS = 120_000_000
MOST_PAGES = 4096
"""Where counting the pages of a file stops, in every format. Such a file is refused."""
UPSTREAM_TIMEOUT = 60.0
LONGEST_NOTE = 500
COMPARED = 500
"""The newest records of each kind, on which two versions are compared."""
