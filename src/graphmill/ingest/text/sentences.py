"""Runs a sentence encoder on the texts that the store has not encoded, and writes the vectors to a draft.

Loading it may download it to the Hugging Face cache, and sets the QUIET environment variables if unset.
"""

import os
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from graphmill.ingest.ids.name_index import hash_names
from graphmill.ingest.text.facts import EMBEDDINGS, HASHES, EmbedFacts
from graphmill.ingest.text_encoder import SentenceEncoder
from graphmill.runtime.arrays import Array
from graphmill.runtime.devices import Gpu, interpreted
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar, status
from graphmill.store.artifacts import Draft
from graphmill.store.durable import read_json
from graphmill.store.store import Store

QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
}
FILES = ["*.json", "*.txt", "*.model", "*.safetensors"]
"""Only these are downloaded. None of them can hold code."""
BATCH, STEP = 16, 512

_one_at_a_time = threading.Lock()
"""A tokenizer serves one thread, and torch spreads each batch over all cores."""


def _folder(name: str) -> Path:
    if Path(name).is_absolute():
        return Path(name)
    from huggingface_hub import constants, snapshot_download

    with suppress(OSError, ValueError):
        kept = Path(snapshot_download(name, allow_patterns=FILES, local_files_only=True))
        if any(kept.glob("*.safetensors")):
            return kept
    status(
        f"Downloading the text encoder {name} from the Hugging Face hub, into {constants.HF_HUB_CACHE}."
    )
    return Path(snapshot_download(name, allow_patterns=FILES))


@lru_cache(1)
def _load(encoder: SentenceEncoder, device: str) -> Any:
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    try:
        folder = _folder(encoder.name)
        for module in read_json(folder / "modules.json") or ():
            if not module["type"].startswith("sentence_transformers."):
                code = module["type"]
                raise ValueError(f"it would run the code {code!r}, and a model is only data")
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(
            str(folder), device=device, local_files_only=True, trust_remote_code=False
        )
    except Exception as error:  # the hub's client and the loaders raise many kinds
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        raise InputError(
            f"--text-encoder {encoder.name} cannot be loaded: {cause}.\nName a sentence-transformers "
            "model on the Hugging Face hub or in a folder, or leave the flag out for hashed n-grams."
        ) from None


def embeddings_of_few(encoder: SentenceEncoder, texts: pl.Series) -> Array:
    with _one_at_a_time:
        model = _load(encoder, "cpu")
        found = model.encode(texts.to_list(), batch_size=BATCH, normalize_embeddings=True)
    return found.astype(np.float16) * (texts != "").to_numpy()[:, None]  # type: ignore[no-any-return]


def _recall(store: Store, encoder: SentenceEncoder, hashes: Array) -> tuple[Array | None, Array]:
    """Return the vectors of the sorted `hashes` that earlier pieces hold, and a mask of those."""
    vectors, known = None, np.zeros(len(hashes), bool)
    for folder in sorted((store.root / "artifacts").glob("embed-*")):
        try:
            theirs = np.load(folder / HASHES)
        except (OSError, ValueError, EOFError):
            continue
        places = np.searchsorted(hashes, theirs).clip(max=len(hashes) - 1)
        rows = np.flatnonzero((hashes[places] == theirs) & ~known[places])
        piece = store.find(folder.name) if len(rows) else None
        if piece and piece.facts["encoder"] == encoder.key:
            stored = np.load(piece / EMBEDDINGS, mmap_mode="r")
            if vectors is None:
                vectors = np.zeros((len(hashes), stored.shape[1]), np.float16)
            vectors[places[rows]], known[places[rows]] = stored[rows], True
    return vectors, known


def write_embeddings(
    store: Store, encoder: SentenceEncoder, texts: pl.Series, gpu: Gpu | None, draft: Draft
) -> EmbedFacts:
    """Write a vector of length 1 for each text, and zeros for an empty one."""
    text_hashes = hash_names(texts)
    hashes, firsts, places = np.unique(text_hashes, return_index=True, return_inverse=True)
    distinct = texts.gather(firsts)
    with _one_at_a_time:
        vectors, known = _recall(store, encoder, hashes)
        lengths = distinct.str.len_chars().to_numpy()
        new = np.flatnonzero(~known & (lengths > 0))
        new = new[np.argsort(lengths[new], kind="stable")]  # so that a batch needs little padding
        if len(new) or vectors is None:
            model = _load(encoder, f"cuda:{gpu.number}" if gpu and not interpreted() else "cpu")
            if vectors is None:
                vectors = np.zeros((len(hashes), model.encode([""]).shape[1]), np.float16)
            chunks = np.split(new, range(STEP, len(new), STEP)) if len(new) else []
            with Bar("encode text", len(new)) as bar:
                for rows in bar.counting(chunks):
                    batch = distinct.gather(rows).to_list()
                    vectors[rows] = model.encode(batch, batch_size=BATCH, normalize_embeddings=True)
    np.save(draft / HASHES, text_hashes)
    np.save(draft / EMBEDDINGS, vectors[places])
    return {"encoder": encoder.key, "width": vectors.shape[1], "encoded": len(new)}
