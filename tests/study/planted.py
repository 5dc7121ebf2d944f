import numpy as np
import pandas as pd


def factors(shape, rank, seed=0, positive=False):
    rng = np.random.default_rng(seed)
    return [
        rng.gamma(0.5, size=(n, rank)) if positive else rng.normal(size=(n, rank)) for n in shape
    ]


def tensor(matrices, noise=0.0, seed=1):
    x = np.einsum("ir,jr,kr->ijk", *matrices)
    return x + noise * x.std() * np.random.default_rng(seed).normal(size=x.shape)


def frame(x):
    """Samples have names; times and channels are numbers."""
    sample, time, channel = np.indices(x.shape).reshape(3, -1)
    names = np.char.mod("s%02d", sample)
    return pd.DataFrame({"sample": names, "time": time, "channel": channel, "value": x.ravel()})


def rebuilt(model):
    weights, (first, *others) = model.weights, model.factors.values()
    return np.einsum("ir,jr,kr->ijk", first * weights, *others)


def units(matrix):
    return matrix / np.linalg.norm(matrix, axis=0)
