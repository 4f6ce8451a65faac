"""The flow of every fit: search, certify, and fall back to the closest rule."""

from evenhand._constraints.certification import certify_rule
from evenhand._constraints.problem import Problem
from evenhand._constraints.solver import OptimizationResult, RuleSolver


def solve_with_fallback[Parameters, Rule](
    solver: RuleSolver[Parameters, Rule], problem: Problem
) -> OptimizationResult[Rule]:
    """Return the optimal rule, certified if `problem` has a confidence level, or a fallback."""
    candidate, failure = solver.find_closest(problem)
    if not failure and problem.confidence is not None:
        candidate, certification_failure = certify_rule(solver, problem, candidate)
        if certification_failure:
            failure = solver.describe_uncertified(problem, candidate, certification_failure)
    return solver.build_result(problem, candidate, failure)


def keeps_model(problem: Problem, failure: str) -> bool:
    """Return whether the fallback is the model's decisions, and not the closest rule."""
    return bool(failure) and problem.on_infeasible == "keep"


def describe_fallback(problem: Problem) -> str:
    if problem.on_infeasible == "keep":
        return "The model's decisions are unchanged."
    return "The closest rule is applied."
