"""Reading what `detection.py` wrote, and comparing two methods on the same cuts."""

import json
from collections import defaultdict

import numpy as np
from scipy import stats

from tasks import SAME_SET

ALARMS, AT_ALPHA = "alarms calibrated-bh", "missed calibrated-bh"


def read(folder):
    """By run, then by task, each cut's figures in the order of the seeds."""
    runs = defaultdict(lambda: defaultdict(list))
    for file in sorted(folder.glob("*.json")):
        task, run, _ = file.stem.split(".")
        runs[run][task].append(json.loads(file.read_text()))
    return {run: dict(tasks) for run, tasks in runs.items()}


def column(runs, run, key="missed"):
    """Cuts by task."""
    return {
        task: [x[key] for x in cuts] for task, cuts in runs.get(run, {}).items() if key in cuts[0]
    }


def mean(cuts):
    """Over the tasks, in percent."""
    return 100 * np.mean([np.mean(x) for x in cuts.values()])


def set_of(task):
    return SAME_SET.get(task, task)


def paired(first, second):
    """The mean of `first` less `second`, in points, with a 95% interval. Each is cuts by task.

    Cuts of one set share their images, so the interval takes each set as one observation.
    """
    by_set = defaultdict(list)
    for task in first.keys() & second.keys():
        by_set[set_of(task)] += [a - b for a, b in zip(first[task], second[task], strict=False)]
    differences = 100 * np.array([np.mean(x) for x in by_set.values()])
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    return f"{differences.mean():+.1f} ({low:+.1f} to {high:+.1f})"


def ratio(first, second):
    """Of their means, with a 95% interval from resampling the tasks."""
    pairs = np.array([[np.mean(first[x]), np.mean(second[x])] for x in sorted(first)]).T
    low, high = stats.bootstrap(
        pairs, lambda a, b: a.mean() / b.mean(), paired=True, method="percentile", rng=0
    ).confidence_interval
    return f"{pairs[0].mean() / pairs[1].mean():.2f} ({low:.2f} to {high:.2f})"


def chosen_without(task, candidates):
    """The candidate that misses fewest on the other sets. Each is cuts by task."""
    return min(
        candidates,
        key=lambda name: np.mean(
            [np.mean(x) for other, x in candidates[name].items() if set_of(other) != set_of(task)]
        ),
    )
