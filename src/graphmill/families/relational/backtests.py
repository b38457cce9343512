"""Runs `--backtest`: the whole fit is repeated as of earlier times, and each is scored on what followed."""

from dataclasses import replace
from typing import Any

from graphmill.engines.relational.config import RelationalConfig
from graphmill.families.relational import fitting, stages
from graphmill.families.relational.facts import Backtest, BacktestFacts
from graphmill.families.relational.scoring import describe_time
from graphmill.ingest.database.questions.windows import Fold
from graphmill.objectives.facts import Labelled
from graphmill.runtime.errors import InputError, first_line
from graphmill.runtime.progress import keeping_notes
from graphmill.store.artifacts import Artifact
from graphmill.store.store import Stage
from graphmill.tasks.named_tasks import run_stage


def _as_of(
    request: fitting.RelationalRequest, question: stages.Question, fold: Fold
) -> stages.Question:
    job = request.job
    try:
        examples = stages.examples(
            job, question.database, question.ids, None, question.matches, fold
        )
    except InputError as error:
        remedy = f"Pass --backtest {fold.back} or less" if fold.back else "Leave it out"
        raise InputError(
            f"--backtest {fold.count} reaches too far back for this history. {remedy}.\n{first_line(error)}"
        ) from None
    return replace(
        question,
        examples=examples,
        labelled=Labelled({}).with_parts(job.store, examples.facts["parts"]),
    )


def run_backtests(
    request: fitting.RelationalRequest, question: stages.Question, config: RelationalConfig
) -> None:
    """Run a stage `backtest` that lists the results, the oldest first. No fold sees another's choices."""
    if not question.examples.facts["timed"]:
        raise InputError("--backtest needs examples with times, and these have none. Leave it out.")
    count, results, inputs = config.backtest or 0, list[Backtest](), list[Artifact[Any]]()
    with keeping_notes():
        for earlier in [_as_of(request, question, Fold(back, count)) for back in range(count)][
            ::-1
        ]:
            fitted = fitting.refitted(request, fitting.fit_models(request, earlier, config, None))
            scores = fitting.evaluate(request, fitted)
            inputs.append(fitting.assess(request, earlier, fitted, scores))
            baselines, asked = inputs[-1].facts["assessment"]["baselines"], earlier.examples.facts
            result: Backtest = {
                "time": describe_time(question.database.record.facts, asked["tested_from"] or 0),
                "examples": asked["summary"]["test"],
                "metrics": scores.facts["metrics"]["test"],
                "baselines": {name: each["test"] for name, each in baselines.items()},
                "interval_coverage": scores.facts.get("interval_coverage"),
            }
            results.append(result)
    facts: BacktestFacts = {"results": results}
    run_stage(request.job, Stage("backtest", 1, inputs, None, lambda _: facts))
