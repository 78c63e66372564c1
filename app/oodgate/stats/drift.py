"""Whether recent traffic is flagged more often than a calibration can explain.

Two kinds of chance have to be allowed for. The calibration set's own fixes the true rate somewhere
in a range, however long the traffic runs: so the test is against the top of that range. The
traffic's is met afresh with every image: so the test is very strict.
"""

import math
from functools import lru_cache

from oodgate.stats.budget import rarely_reached

_FLAGGED_IN_A_WINDOW = 25
_LONGEST_WINDOW = 25_000
_SIGNIFICANCE = 1e-5


def window_size(alpha: float) -> int:
    """How many of the latest images count as recent: 500 at an alpha of 5%."""
    return min(math.ceil(round(_FLAGGED_IN_A_WINDOW / alpha, 9)), _LONGEST_WINDOW)


@lru_cache(maxsize=64)
def alarm_count(images: int, ceiling: float) -> int:
    """The fewest flagged, of so many images, that rule out every rate up to `ceiling`."""
    return rarely_reached(images, ceiling, _SIGNIFICANCE)
