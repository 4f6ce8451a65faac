"""Run every method on Adult: ``python -m evenhand.demo [--plots DIRECTORY] [--report FILE]``."""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from evenhand._plotting import Figure
from evenhand._typing import TableLike
from evenhand.datasets import load_adult
from evenhand.metrics import FairnessMetrics
from evenhand.postprocessing import FairnessThresholder, GroupBlindOptimizer, ThresholdOptimizer
from evenhand.preprocessing import (
    CorrelationRemover,
    DependenceRemover,
    PrototypeRepresentationLearner,
    plot_correlations,
)

POSITIVE_LABEL = ">50K"
FEATURES = ["age", "education-num", "capital-gain", "capital-loss", "hours-per-week", "married"]
FEATURES_WITH_SEX = ["sex", *FEATURES]


class Results:
    """The test-set decisions and the fit time of each method, by its row title."""

    def __init__(self) -> None:
        self.decisions: dict[str, TableLike] = {}
        self.fit_seconds: dict[str, float] = {}

    @contextmanager
    def time_fit(self, title: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.fit_seconds[title] = time.perf_counter() - start


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m evenhand.demo", description="Run every method on Adult."
    )
    parser.add_argument(
        "--plots", type=Path, metavar="DIRECTORY", help="save plots here (needs matplotlib)"
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="write an HTML report here")
    return parser.parse_args()


def run_linear_models(
    train: pd.DataFrame, test: pd.DataFrame, results: Results
) -> CorrelationRemover:
    """Fit a logistic regression, alone and after each of two transformers."""
    model = make_pipeline(StandardScaler(), LogisticRegression())
    model.fit(train[FEATURES], train["class"])
    results.decisions["Logistic regression"] = model.predict(test[FEATURES])

    title = "+ CorrelationRemover"
    remover = CorrelationRemover(sensitive_feature_ids=["sex"])
    X_train = train[FEATURES_WITH_SEX]
    with results.time_fit(title):
        remover.fit(X_train)
    model.fit(remover.transform(X_train), train["class"])
    results.decisions[title] = model.predict(remover.transform(test[FEATURES_WITH_SEX]))

    title = "+ PrototypeRepresentationLearner"
    scaler = StandardScaler().fit(train[FEATURES])
    learner = PrototypeRepresentationLearner(
        8, reconstruct_weight=0.01, fairness_weight=10, random_state=0
    )
    X_train = scaler.transform(train[FEATURES])
    with results.time_fit(title):
        learner.fit(X_train, train["class"], sensitive_features=train["sex"])
    model.fit(learner.transform(X_train), train["class"])
    results.decisions[title] = model.predict(learner.transform(scaler.transform(test[FEATURES])))
    return remover


def run_boosted_models(
    train: pd.DataFrame, test: pd.DataFrame, results: Results
) -> HistGradientBoostingClassifier:
    """Fit gradient boosting, alone and after a repair. Return the model without the repair."""
    model = HistGradientBoostingClassifier(random_state=0).fit(train[FEATURES], train["class"])
    results.decisions["Gradient boosting"] = model.predict(test[FEATURES])

    title = "+ DependenceRemover"
    remover = DependenceRemover(sensitive_feature_ids=["sex"])
    with results.time_fit(title):
        X_train = remover.fit_transform(
            train[FEATURES_WITH_SEX], train["class"], row_ids=train.index
        )
    repaired_model = HistGradientBoostingClassifier(random_state=0).fit(X_train, train["class"])
    X_test = remover.transform(test[FEATURES_WITH_SEX], row_ids=test.index)
    results.decisions[title] = repaired_model.predict(X_test)
    return model


def run_postprocessors(
    model: HistGradientBoostingClassifier,
    validation: pd.DataFrame,
    test: pd.DataFrame,
    results: Results,
) -> tuple[FairnessThresholder, ThresholdOptimizer]:
    """Fit each post-processor to `model`. Return the two that have a plot."""
    options = {"estimator": model, "sensitive_feature_ids": ["sex"], "pos_label": POSITIVE_LABEL}
    thresholder = FairnessThresholder(**options, confidence=0.95)
    optimizer = ThresholdOptimizer(**options, prefit=True, randomized=False, tol=0.02)
    group_blind_optimizer = GroupBlindOptimizer(**options, prefit=True, tol=0.02)
    for postprocessor in (thresholder, optimizer, group_blind_optimizer):
        title = f"+ {type(postprocessor).__name__}"
        with results.time_fit(title):
            postprocessor.fit(validation, "class")
        results.decisions[title] = postprocessor.predict(test)
    return thresholder, optimizer


def audit_decisions(
    test: pd.DataFrame, decisions: dict[str, TableLike], groups: TableLike
) -> FairnessMetrics:
    return FairnessMetrics(
        test["class"], decisions, sensitive_features=groups, pos_label=POSITIVE_LABEL
    )


def print_results(test: pd.DataFrame, results: Results, audit_by_sex: FairnessMetrics) -> None:
    women = audit_by_sex.report(["spd", "di"]).query("group == 'Female'").set_index("model")
    overall_audit = audit_decisions(test, results.decisions, ["all"] * len(test))
    overall = overall_audit.report(None, "accuracy").set_index("model")
    table = pd.DataFrame(
        {
            "accuracy": overall["accuracy"],
            "parity gap": women["spd"],
            "disparate impact": women["di"],
            "fit (ms)": 1000 * pd.Series(results.fit_seconds),
        },
        index=list(results.decisions),
    )
    print(
        f"Adult, {len(test):,} test rows: who is predicted to earn {POSITIVE_LABEL}, "
        "women against men.\n"
        "Parity is a gap of 0 and an impact of 1. "
        "Each + line adds one method to the model above it.\n"
    )
    formatters = {"fit (ms)": "{:.1f}".format}
    print(table.to_string(na_rep="", float_format="{:.3f}".format, formatters=formatters))


def save_figures(figures: dict[str, object], output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        cast(Figure, figure).savefig(output_directory / f"{name}.png")
    print(f"\nSaved {len(figures)} plots in {output_directory}")


def write_report(test: pd.DataFrame, results: Results, path: Path) -> None:
    decisions = {
        "Gradient boosting": results.decisions["Gradient boosting"],
        "With thresholds by sex": results.decisions["+ ThresholdOptimizer"],
    }
    audit = audit_decisions(test, decisions, test[["sex", "race"]])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(audit.to_html(title="Predicted income in the Adult census data"))
    print(f"\nWrote a report to {path}")


def main() -> None:
    arguments = parse_arguments()
    adult = load_adult().frame
    adult["married"] = adult["marital-status"] == "Married-civ-spouse"
    train, remainder = train_test_split(adult, train_size=0.5, random_state=0)
    validation, test = train_test_split(remainder, train_size=0.5, random_state=0)

    results = Results()
    remover = run_linear_models(train, test, results)
    model = run_boosted_models(train, test, results)
    thresholder, optimizer = run_postprocessors(model, validation, test, results)
    audit_by_sex = audit_decisions(test, results.decisions, test["sex"])
    print_results(test, results, audit_by_sex)

    if arguments.plots:
        figures: dict[str, object] = {
            "audit": audit_by_sex.plot("selection_rate", confidence=0.95).figure,
            "correlations": plot_correlations(remover, test[FEATURES_WITH_SEX]),
            "thresholder": thresholder.plot().figure,
            "optimizer": optimizer.plot().figure,
        }
        save_figures(figures, arguments.plots)
    if arguments.report:
        write_report(test, results, arguments.report)


if __name__ == "__main__":
    main()
