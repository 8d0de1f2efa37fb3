"""Plants incidents in real series. People's labels miss some plain ones, and have few lasting falls."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.random import Generator

from training.examples import Example
from training.rhythms import spread

_APART = 80  # rows from a labelled incident


def planted(random: Generator, example: Example) -> Example:
    """A few spikes and steps, each well beyond any move that the series has made outside its incidents."""
    values, size = example.values.copy(), len(example.values)
    incident, label = pd.Series(example.label == 1), np.full(size, np.nan)
    usual, apart = pd.Series(example.values).mask(incident), max(size // 4, 300)
    for first in range(int(apart * random.uniform(0.6, 1.5)), size - 200, apart):
        length, sign = random.choice([1, 5, 15, 45, 120]), random.choice([-1, -1, 1])
        window, rows = min(length, 8), slice(first, first + length)
        moves = usual.rolling(window).mean() - usual.rolling(15).median().shift(window)
        change = sign * (sign * moves[:first]).max() * spread(random, 1.5, 4)
        is_possible = sign * change > 0 and (values.min() < 0 or values[rows].min() + change >= 0)
        if is_possible and not incident[first - _APART : first + _APART].any():
            values[rows] += change
            label[first : first + min(length, 12)] = 1
    return replace(example, corpus="planted", values=values, label=label)
