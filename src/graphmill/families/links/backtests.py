"""Runs `--backtest`: the whole fit is repeated without the latest parts, and is tested on what followed."""

from dataclasses import replace
from typing import Any

from graphmill.engines.links.config import LinkConfig
from graphmill.families.links import stages
from graphmill.families.links.facts import Backtest, BacktestFacts
from graphmill.families.links.fitting import fit_links
from graphmill.families.links.reading import PairData
from graphmill.graph.pair_facts import TEST, TRAINING, VALID, is_dated
from graphmill.ingest.pairs.facts import PairFacts, ReadPairs
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import keeping_notes
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage
from graphmill.tasks.named_tasks import run_stage
from graphmill.tasks.stage_task import Job


def _earlier_stage(pairs: ReadPairs, back: int) -> Stage[PairFacts]:
    """Drop the last `back` parts, and move up the others but the first, to make an earlier one the test."""

    def build(draft: Draft) -> PairFacts:
        from contextlib import ExitStack

        import numpy as np

        from graphmill.graph.pair_facts import PART
        from graphmill.graph.pair_lists import TYPES, PairEntries, PairLists
        from graphmill.graph.row_writer import RowWriter
        from graphmill.runtime.arrays import offsets_of
        from graphmill.runtime.memory import MIB

        whole, mask = PairLists(pairs.path, pairs.facts), (1 << TEST + 1 - back) - 1
        files = [f"{name}.npy" for name in PairEntries._fields]
        np.save(draft / files[0], offsets_of(whole.lengths(mask)))
        with ExitStack() as stack:
            opened = zip(files[1:], TYPES, strict=True)
            writers = [
                stack.enter_context(RowWriter(draft / x, y, buffer_bytes=2 * MIB))
                for x, y in opened
            ]
            for _, lists in whole.blocks(mask):
                lists.tags[lists.tags & PART > 0] += back
                for writer, column in zip(writers, lists[1:], strict=True):
                    writer.append(column)
        for file in pairs.files.keys() - {*files}:
            draft.adopt(pairs, file)
        counts, ends, facts = pairs.facts["pairs"], pairs.facts["ends"], pairs.facts.copy()
        facts["pairs"], facts["ends"] = (
            [counts[0], *[0] * back, *counts[1:-back]],
            ends[:1] * back + ends[:-back],
        )
        facts["tested"] = facts["served"] = TRAINING | 1 << VALID
        facts.pop("parts", None)
        return facts

    return Stage("earlier-pairs", 1, [pairs], back, build)


def run_backtests(job: Job, data: PairData, config: LinkConfig, rules_may_answer: bool) -> None:
    """Run a stage `backtest` that lists the results, the oldest first. No fit sees another's choices."""
    from graphmill.ingest.times.parsing import shown_time

    shape, count = data.pairs.facts, config.backtest or 0
    if not shape["timed"]:
        raise InputError(
            "--backtest needs pairs with times or an order, and these have neither. Leave it out."
        )
    if not (shape["pairs"][0] and all(shape["pairs"][TEST - count : TEST + 1])):
        raise InputError(
            f"--backtest {count} needs that many parts with pairs before the test's. Lower it."
        )
    results, inputs = list[Backtest](), list[Artifact[Any]]()
    with keeping_notes():
        for back in reversed(range(count)):
            pairs = run_stage(job, _earlier_stage(data.pairs, back)) if back else data.pairs
            fitted = fit_links(job, replace(data, pairs=pairs), config, None)
            inputs.append(scores := stages.evaluate(job, fitted, None, rules_may_answer))
            start, baselines = pairs.facts["ends"][VALID], scores.facts["assessment"]["baselines"]
            result: Backtest = {
                "time": shown_time(start // 1000 * 1000, shape["steps"])
                if is_dated(shape)
                else f"step {-1 - back}",
                "users": scores.facts["evaluated"]["test"]["users"],
                "metrics": scores.facts["metrics"]["test"],
                "baselines": {name: each["test"] for name, each in baselines.items()},
            }
            results.append(result)
    facts: BacktestFacts = {"results": results}
    run_stage(job, Stage("backtest", 1, inputs, None, lambda _: facts))
