"""The stage that runs a sentence encoder, mapped over the pieces of a column."""

from graphmill.ingest.text.facts import EmbedFacts
from graphmill.ingest.text.stages import Embed, TextPiece, embed_stage
from graphmill.ingest.text_encoder import SentenceEncoder
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import Job, gpu_task, map_on_cluster, stage_task


@gpu_task
@stage_task
def embed(job: Job, encoder: SentenceEncoder, piece: TextPiece) -> Stage[EmbedFacts]:
    return embed_stage(job.store, encoder, piece, job.gpu("the size of --text-encoder"))


def embedding(job: Job, workers: int) -> Embed:
    return lambda encoder, pieces: map_on_cluster(embed, job, workers, (encoder,), pieces)
