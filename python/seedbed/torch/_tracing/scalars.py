"""Whether a number that a constructor used could have come from a generator or the clock."""

import math
from fractions import Fraction

from .views import remembered

_MOST_TERMS = 1 << 30  # numerator times denominator. A few random numbers in a million come near.


def _is_a_ratio(number: float) -> bool:
    if not 1 / _MOST_TERMS < number < _MOST_TERMS:
        return False
    ratio = Fraction(number).limit_denominator(math.isqrt(int(_MOST_TERMS / number)))
    return math.isclose(ratio, number, rel_tol=4e-15)


@remembered
def is_arbitrary(number: float) -> bool:
    """False for what people write or derive from sizes: a few digits, a ratio, or its root."""
    if not math.isfinite(number) or float(f"{number:.6g}") == number:
        return False
    size = abs(float(number))
    return size > 1 << 20 or not (_is_a_ratio(size) or _is_a_ratio(size * size))
