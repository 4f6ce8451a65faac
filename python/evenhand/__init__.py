"""Fast bias mitigation for scikit-learn pipelines.

The public names are in `evenhand.preprocessing`, `evenhand.postprocessing`, `evenhand.metrics`,
`evenhand.datasets` and `evenhand.exceptions`.
"""

from evenhand import _evenhand, _threads

__version__ = _evenhand.__version__

_threads.configure_threads()
