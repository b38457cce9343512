"""Chooses the next trials with Optuna's tree-structured Parzen estimator.

Nothing is kept between waves but the trials' own records. The study is replayed from them with the same
seed, so a search that was killed goes on as it would have.
"""

import optuna
from optuna.samplers import TPESampler
from optuna.trial import TrialState

from graphmill.runtime.ranges import Range
from graphmill.store.artifacts import Facts
from graphmill.tuning.facts import WAVE, TrialFacts

RANDOM_TRIALS = 5


def next_wave(
    ranges: dict[str, Range], defaults: Facts, done: list[TrialFacts], seed: int
) -> list[Facts]:
    """Return the settings of the next wave of trials. The first of `done` ran with the `defaults`."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial({name: each.start(defaults[name]) for name, each in ranges.items()})
    worst = min(facts["score"] for facts in done if facts["score"] is not None)
    replayed = 0
    while True:
        trials = [study.ask() for _ in range(WAVE if replayed else 1)]
        wave = [
            {name: values.draw(trial, name, defaults[name]) for name, values in ranges.items()}
            for trial in trials
        ]
        if replayed == len(done):
            optuna.logging.set_verbosity(verbosity)
            return wave
        for trial, facts in zip(trials, done[replayed : replayed + len(trials)], strict=True):
            score = worst if facts["score"] is None else facts["score"]
            study.tell(trial, score, TrialState.COMPLETE)
        replayed += len(trials)
