"""Signatures of a caller's functions."""

import inspect
from annotationlib import Format
from collections.abc import Callable


def get_signature(function: Callable[..., object]) -> inspect.Signature:
    """Return the signature, even if an annotation names an import under ``TYPE_CHECKING``."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
