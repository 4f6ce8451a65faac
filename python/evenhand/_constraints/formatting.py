"""Number formatting for messages that compare a value with its bounds."""

_MIN_DIGITS = 4
#: Further digits are rounding error.
_MAX_DIGITS = 14


def format_bound(bound: float) -> str:
    """Return `bound` as the user wrote it, without the rounding error of ``1 - (1 - tol)``."""
    return f"{bound:.12g}"


def format_compared(value: float, *bounds: float) -> str:
    """Return `value` with enough digits to stay on its own side of each of `bounds`."""

    def compare(number: float) -> list[tuple[bool, bool]]:
        return [(number < bound, number > bound) for bound in printed_bounds]

    printed_bounds = [float(format_bound(bound)) for bound in bounds]
    expected = compare(float(f"{value:.{_MAX_DIGITS}g}"))
    texts = (f"{value:.{digits}g}" for digits in range(_MIN_DIGITS, _MAX_DIGITS + 1))
    return next(text for text in texts if compare(float(text)) == expected)
