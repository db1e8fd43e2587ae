"""Fitting an output into a limit that a host measures in its own unit, such as tokens."""

from collections.abc import Callable

Length = Callable[[str], int]


def most_characters(shortened: Callable[[int], str], size: int, limit: int, length: Length) -> int:
    """The largest count up to `size` for which `shortened(count)` is within the limit, or else 1.

    It doubles before it bisects, so that the texts it measures are near the limit in size,
    however long the whole is.
    """
    fitting, too_many = 1, min(limit + 1, size)
    while length(shortened(too_many)) <= limit:
        if too_many == size:
            return too_many
        fitting, too_many = too_many, min(2 * too_many, size)
    while too_many - fitting > 1:
        middle = (fitting + too_many) // 2
        if length(shortened(middle)) <= limit:
            fitting = middle
        else:
            too_many = middle
    return fitting
