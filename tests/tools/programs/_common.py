"""What the programs share. Each takes its random numbers from NumPy, so that libraries agree."""

import json
import time

import numpy as np
import torch

rng = np.random.default_rng(0)


def normal(*shape):
    return torch.Tensor(rng.standard_normal(shape))


def seeded(model):
    for parameter in model.parameters():
        parameter.data.copy_(normal(*parameter.shape) * parameter[0].numel() ** -0.5 * 0.5)
    return model


def report(train):
    start = time.perf_counter()
    result = train()
    seconds = time.perf_counter() - start
    print(
        json.dumps(
            {"library": torch.nn.__name__.partition(".")[0], "result": result, "seconds": seconds}
        )
    )
