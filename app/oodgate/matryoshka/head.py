"""Training a Matryoshka head on frozen features. `scores.head` serves it."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from oodgate.arrays import Floats, Ints
from oodgate.matryoshka.nested import classify, nested_classifiers, nested_loss
from oodgate.scores import State
from oodgate.scores.head import head_input

_STEPS = 300  # fixed, so that the time does not grow with the reference set
_STEPS_A_CLASS = 3
_BATCH = 256
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.05


def train_head(features: Floats, labels: Ints, dims: tuple[int, ...], seed: int) -> State:
    """From features, (images, dimensions), and class numbers. The same seed gives the same head."""
    classes, members = np.unique(labels, return_inverse=True)
    centre = features.mean(axis=0)
    targets = torch.from_numpy(members)
    steps = max(_STEPS, _STEPS_A_CLASS * len(classes))

    with torch.random.fork_rng(devices=[]), torch.enable_grad(), _one_thread():
        torch.manual_seed(seed)
        layer = nn.Linear(features.shape[1], max(dims))
        classifiers = nested_classifiers(dims, len(classes))
        head = nn.ModuleDict({"layer": layer, "classifiers": classifiers})
        optimizer = torch.optim.AdamW(head.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for rows in torch.randint(len(features), (steps, _BATCH)):
            z = layer(torch.from_numpy(head_input(features[rows.numpy()], centre))).relu()
            optimizer.zero_grad()
            nested_loss(classify(classifiers, z), targets[rows]).backward()
            optimizer.step()
            schedule.step()
    return {"centre": centre} | {name: x.numpy() for name, x in head.state_dict().items()}


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """The steps are so small that, on a busy machine, threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
