"""Defines quantization's stages: scheme, codebook, encoding and merge. Importing this loads no kernel.

They are here, and not only among the tasks, because `predict --data` runs them without Prefect.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING

from graphmill.engines.quantize.config import CODEBOOK_FILES, QuantizeConfig, Scheme
from graphmill.engines.quantize.facts import CodedRange, CodeFacts, RangeFacts, SchemeFacts
from graphmill.graph.stages import Matrix
from graphmill.runtime.devices import Gpu
from graphmill.store.artifacts import Artifact, Draft, Facts
from graphmill.store.store import Stage

if TYPE_CHECKING:
    from graphmill.engines.quantize.codebooks import Coder


def scheme_stage(matrix: Matrix, config: QuantizeConfig) -> Stage[SchemeFacts]:
    def build(draft: Draft) -> SchemeFacts:
        from graphmill.engines.quantize.choice import choose_scheme

        with matrix.open() as features:
            return {"scheme": asdict(choose_scheme(features, config))}

    return Stage("scheme", 3, [matrix.artifact], asdict(config), build)


@contextmanager
def coder_on(gpu: Gpu | None, scheme: Scheme) -> Iterator["Coder | None"]:
    """Yield a coder on the GPU, or None if the CPU is to do the work."""
    if gpu is None or not scheme.suits_a_gpu:
        yield None
        return
    from graphmill.engines.quantize.gpu_codes import GpuCoder
    from graphmill.runtime.gpu import device_of, using

    with using(gpu):
        yield GpuCoder(scheme, device_of(gpu))


def codebook_stage(matrix: Matrix, scheme: Scheme, gpu: Gpu | None = None) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.engines.quantize import codebooks

        with matrix.open() as features:
            rows = codebooks.ROWS_PER_CENTROID * scheme.centroids
            sample = codebooks.sample_rows(features, rows, scheme.seed)
        with coder_on(gpu, scheme) as coder:
            codebooks.fit_to_sample(sample, scheme, coder).save(draft.path)

    return Stage("codebook", 3, [matrix.artifact], asdict(scheme), build)


def encode_stage(
    matrix: Matrix,
    scheme: Scheme,
    codebook: Artifact | None,
    rows: tuple[int, int],
    gpu: Gpu | None = None,
) -> Stage[RangeFacts]:
    """Encode a range of rows. `codebook` is any artifact with codebooks; chunks fit their own."""

    def build(draft: Draft) -> RangeFacts:
        from graphmill.engines.quantize.codebooks import Codebooks
        from graphmill.engines.quantize.encoding import encode_range

        with matrix.open() as features, coder_on(gpu, scheme) as coder:
            books = Codebooks.load(codebook.path) if codebook else None
            return encode_range(features, *rows, scheme, books, draft, coder)

    # Codebooks count by content: fitted again on another device, they have the same key and other centroids.
    fitted = codebook and [codebook.files[name]["xxh3"] for name in CODEBOOK_FILES]
    return Stage("encode", 3, (), [matrix.key_of_rows(*rows), asdict(scheme), rows, fitted], build)


def merge_stage(parts: Sequence[CodedRange], codebook: Artifact | None) -> Stage[CodeFacts]:
    def build(draft: Draft) -> CodeFacts:
        from graphmill.engines.quantize.code_files import merge_codes

        return merge_codes(parts, codebook.path if codebook else None, draft)

    return Stage("codes", 1, parts, None, build)


def carried_stage(parent: Artifact, scheme: Facts) -> Stage[SchemeFacts]:
    """Copy a model's scheme and codebooks, keyed by content, so that its descendants share codes."""
    files = {name: parent.files[name]["xxh3"] for name in CODEBOOK_FILES}

    def build(draft: Draft) -> SchemeFacts:
        for name in files:
            draft.adopt(parent, name)
        return {"scheme": scheme}

    return Stage("scheme", 1, (), [scheme, files], build)
