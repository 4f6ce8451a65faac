"""The Bernoulli draws that convert a randomized rule's probabilities to decisions."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from sklearn.utils import check_random_state

from evenhand import _evenhand as core
from evenhand._data.row_ids import compute_row_keys
from evenhand._meta_estimator.score_pipeline import PredictionBatch
from evenhand._typing import Decisions, FloatArray

_SEED_BITS = 32
_SEED_COUNT = 1 << _SEED_BITS


@dataclass(slots=True)
class BernoulliSampler:
    seed: int
    #: Whether later calls use the same seed.
    is_seed_fixed: bool

    @classmethod
    def from_random_state(cls, random_state: object, has_row_ids: bool) -> BernoulliSampler:
        if random_state is None:
            seed = 0 if has_row_ids else int(np.random.random() * _SEED_COUNT)  # noqa: NPY002
            is_seed_fixed = has_row_ids
        elif type(random_state) is int or isinstance(random_state, Integral):
            seed = int(random_state)
            if not 0 <= seed < _SEED_COUNT:
                raise ValueError(f"random_state must be in [0, 2**32 - 1]; got {seed}.")
            is_seed_fixed = True
        elif has_row_ids:
            raise ValueError("With row_ids, random_state must be an integer, or None for 0.")
        else:
            seed = int(check_random_state(random_state).random_sample() * _SEED_COUNT)
            is_seed_fixed = False
        return cls(seed, is_seed_fixed)

    def draw_decisions(
        self,
        probabilities: FloatArray,
        batch: PredictionBatch,
        partition_index: int | None,
        min_batch_size: int,
    ) -> Decisions:
        """Each draw depends on the row's id, or else on the batch's content and the row's index."""
        row_count = len(probabilities)
        seed = self.seed
        keys = None
        if batch.row_ids is not None:
            keys = compute_row_keys(batch.row_ids)
        elif partition_index is not None:
            seed += partition_index << _SEED_BITS
        elif self.is_seed_fixed and row_count < min_batch_size and np.any(probabilities % 1):
            raise ValueError(
                f"The batch size is {row_count}, with an integer random_state and row_ids=None. "
                f"The validation scores contain ties, so batches of fewer than {min_batch_size} "
                "rows would repeat their random draws and violate the constraint. Pass row_ids, "
                "which also makes each row's decision reproducible."
            )
        decisions = np.empty(row_count, np.uint8)
        core.draw_bernoulli(probabilities, batch.scores, seed, keys, decisions)
        return decisions
