"""The interface between a method's search and `solve_with_fallback`."""

from typing import NamedTuple, Protocol

from evenhand._constraints.problem import Problem
from evenhand._typing import Counts
from evenhand.exceptions import EvenhandWarning, InfeasibleConstraintWarning


class CandidateRule[Parameters](NamedTuple):
    """The result of one search."""

    #: The method's own representation of the rule, such as thresholds or multipliers.
    parameters: Parameters
    #: The counts on the validation set: of each group, or of each of the two sides.
    counts: Counts


class CertificationFailure(NamedTuple):
    """The reason why no rule is certified."""

    #: Sentences on the cause and the remedy.
    cause: str
    #: A predicate for a sentence on the closest rule, with its probability of violation.
    risk: str
    #: The closest rule's counts, as `RuleSolver.count_for_certificate` returns them.
    counts: Counts


class PendingWarning(NamedTuple):
    """A warning that is emitted when the result of a search is stored in an estimator."""

    message: str
    category: type[EvenhandWarning]


class OptimizationResult[Rule](NamedTuple):
    #: The record that the estimator stores.
    rule: Rule
    #: The requirement that `rule` violates, or "". With on_infeasible="raise" it is an error.
    failure: str = ""
    #: The fallback that was taken, which ends the warning about `failure`.
    fallback: str = ""
    warnings: tuple[PendingWarning, ...] = ()
    failure_category: type[EvenhandWarning] = InfeasibleConstraintWarning


class RuleSolver[Parameters, Rule](Protocol):
    """A search on one validation set, for problems that differ only in `bound` and `budget`."""

    @property
    def can_tighten(self) -> bool:
        """False if the rule does not depend on the bound, so that it can only be tested."""

    @property
    def is_stepwise(self) -> bool:
        """Whether every group's rate must be in one window, and changes in steps of one row."""

    def find_closest(self, problem: Problem) -> tuple[CandidateRule[Parameters], str]:
        """Return the optimal rule and "", or else the closest rule and what it violates."""

    def find_tightened(self, problem: Problem) -> CandidateRule[Parameters] | None:
        """Return the optimal rule for a bound that certification has tightened, if there is one."""

    def count_at_parity(self, problem: Problem) -> Counts:
        """Return the counts of the optimal rule for a bound that is a single point."""

    def count_for_certificate(self, candidate: CandidateRule[Parameters]) -> Counts:
        """Return the counts from which the confidence intervals of `candidate` are computed."""

    def describe_uncertified(
        self, problem: Problem, closest: CandidateRule[Parameters], failure: CertificationFailure
    ) -> str:
        """Return the message for a bound that no rule satisfies at `problem.confidence`."""

    def build_result(
        self, problem: Problem, candidate: CandidateRule[Parameters], failure: str
    ) -> OptimizationResult[Rule]:
        """Return the rule to store and its warnings. `failure` is "" if `candidate` is feasible."""
