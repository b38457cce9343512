"""The stage that draws a report's plots, so that a cached job need not load a plotting library."""

from graphmill.report.pages import PLOTS
from graphmill.store.artifacts import Artifact, Draft, Facts
from graphmill.store.durable import write_json
from graphmill.store.store import Stage
from graphmill.store.version_facts import Trained
from graphmill.tasks.stage_task import Job, stage_task


@stage_task
def plots(job: Job, trained: Trained, assessed: Artifact, diagnosis: Facts) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.report.plots import draw_plots

        facts = trained.facts
        write_json(draft / PLOTS, draw_plots(facts["epochs"], facts["best_epoch"], diagnosis))

    return Stage("plots", 1, [trained, assessed], None, build)
