"""The sizes of a generator's maps follow from those of its images."""

import math

from ssl_trainers.models.backbones.discriminators import halvings_to_four


def doublings_to(height: int, width: int) -> int:
    """Count the doublings that lead to this size, from a first map of four cells a side or more."""
    common = math.gcd(height, width)
    return min(halvings_to_four(min(height, width)), (common & -common).bit_length() - 1)


def noise_sizes(height: int, width: int) -> list[int]:
    """Count the cells of each map that takes noise, from the coarsest to the image's own."""
    return [(height >> n) * (width >> n) for n in reversed(range(doublings_to(height, width)))]
