"""Pickle and JSON support for the public classes."""

from typing import ClassVar, Self

from evenhand._formatting import format_values
from evenhand._serialization import json_codec
from evenhand._serialization.migrations import FORMAT, migrate_state
from evenhand._serialization.schema import State, dump_record, load_record, require


class VersionedPickleMixin:
    """Pickles an object as NumPy arrays and built-in values, with a format version."""

    #: The record class of `_fit`, the one attribute that holds the fitted state.
    _fit_type: ClassVar[type]
    #: The stored key of each instance attribute whose name differs from it.
    _saved_keys: ClassVar[dict[str, str]] = {}

    def __getstate__(self) -> State:
        state = {self._saved_keys.get(name, name): value for name, value in vars(self).items()}
        state["_format"] = FORMAT
        if "_fit" in state:
            state["_fit"] = dump_record(state["_fit"])
        return state

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        stored_format = state.pop("_format")
        self._restore_state(migrate_state(self._get_public_name(), state, stored_format))

    def _restore_state(self, state: State) -> None:
        """Set the attributes from `state`, which is in the current format."""
        if "_fit" in state:
            state["_fit"] = load_record(self._fit_type, state["_fit"])
        names = {key: name for name, key in self._saved_keys.items()}
        vars(self).update({names.get(key, key): value for key, value in state.items()})

    @classmethod
    def _get_public_name(cls) -> str:
        """Return the name of evenhand's class, which a user's subclass is saved as."""
        return next(
            base.__name__ for base in cls.__mro__ if base.__module__.startswith("evenhand.")
        )


class JsonMixin(VersionedPickleMixin):
    """Adds `to_json` and `from_json`, which use the same state as a pickle."""

    def to_json(self) -> str:
        """Return the whole state as strict JSON, without any wrapped model or function.

        Returns
        -------
        str

        Examples
        --------
        >>> from evenhand.preprocessing import CorrelationRemover
        >>> text = CorrelationRemover(sensitive_feature_ids=[0]).fit([[0, 1], [1, 3]]).to_json()
        >>> CorrelationRemover.from_json(text).beta_.round(6)
        array([[2.]])
        """
        state = {"evenhand": self._get_public_name(), **self._get_json_state()}
        return json_codec.dumps(state, self._get_external_models())

    @classmethod
    def from_json(cls, text: str | bytes, **models: object) -> Self:
        """Load the output of `to_json`. This runs no code from the text.

        Parameters
        ----------
        text : str
        **models
            Each model, function or splitter that the text excludes, by the name of its
            parameter. For a model that `fit` trained, pass ``estimator_``.

        Returns
        -------
        The loaded object.
        """
        loaded = cls.__new__(cls)
        expected_names: set[str] = set()

        def get_external_model(name: str) -> object:
            expected_names.add(name)
            return models.get(name)

        try:
            state = json_codec.loads(text, get_external_model)
            if (name := state.pop("evenhand")) != cls._get_public_name():
                raise ValueError(f"it holds a {name}")
            loaded._load_json_state(state)
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            ArithmeticError,
            RecursionError,
            OSError,  # Raised for an invalid time zone name.
        ) as error:
            raise ValueError(f"The text is not a saved {cls.__name__}: {error!r}") from None
        if missing_names := sorted(name for name in expected_names if models.get(name) is None):
            raise ValueError(
                f"from_json is missing the keyword arguments {format_values(missing_names)}, "
                "which the JSON text does not store."
            )
        if unexpected_names := sorted(models.keys() - expected_names):
            raise ValueError(
                f"from_json got unexpected keyword arguments {format_values(unexpected_names)}; "
                f"expected {format_values(sorted(expected_names)) or 'none'}."
            )
        try:
            loaded._check_external_models()
            loaded._check_output_parameters()
        except TypeError as error:  # The value has the wrong type in the text.
            raise ValueError(f"The saved {cls.__name__} cannot be loaded: {error}") from None
        return loaded

    def _get_json_state(self) -> State:
        return self.__getstate__()

    def _load_json_state(self, state: State) -> None:
        shadowing_keys = [name for name in state if hasattr(type(self), name)]
        require(not shadowing_keys, f"the keys {shadowing_keys} are attributes of the class")
        require(state["_format"] >= 2, "_format must be at least 2, the first format with JSON")
        self.__setstate__({**state, "_fit": state["_fit"]})

    def _get_external_models(self) -> dict[int, str]:
        """Return the parameter name, by object id, of each object that JSON excludes."""
        return {}

    def _check_external_models(self) -> None:
        """Check the objects that were passed to `from_json`."""

    def _check_output_parameters(self) -> None:
        """Check the parameters that methods read after `fit`."""
