"""The names and docstrings of the generated metric functions."""

from collections.abc import Callable

from evenhand._base import set_public_module

_DOCSTRING_TEMPLATE = """{summary}

    {details}

    Parameters
    ----------
    y_true : vector of shape (n_samples,)
        The true labels. Selection rates do not use them, and accept None or any values.
    y_pred : vector of shape (n_samples,)
        The decisions, not probabilities.{parameters}
    sample_weight : vector of shape (n_samples,), optional
    pos_label : label, optional
        The favourable outcome. Required unless the labels are 0/1, -1/1 or booleans, or the
        metric is accuracy. With more than two classes, all the others count as one.

    Returns
    -------
    numpy.float64

    Examples
    --------
    >>> from evenhand.metrics import {name}
    >>> y_true, y_pred = [1, 1, 0, 0, 1, 1, 0, 0], [1, 1, 1, 0, 1, 0, 0, 0]
    >>> print(round({name}(y_true, y_pred{example_arguments}), 3))
    {example_result}
    """


def publish_function[Function: Callable[..., float]](
    function: Function,
    *,
    name: str,
    summary: str,
    details: str,
    example_result: float,
    parameters: str = "",
    example_arguments: str = "",
) -> Function:
    """Set the name, docstring and module of `function`. pickle finds it by its name and module."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = _DOCSTRING_TEMPLATE.format(
        name=name,
        summary=summary,
        details=details,
        example_result=example_result,
        parameters=parameters,
        example_arguments=example_arguments,
    )
    return set_public_module("evenhand.metrics")(function)
