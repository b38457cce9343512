"""Resolves `--text-encoder` to a sentence encoder's name and key, without loading the encoder."""

from dataclasses import dataclass
from pathlib import Path

from graphmill.runtime.addresses import require_extra
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB
from graphmill.store.keys import key_of
from graphmill.store.store import Store

NGRAMS, NONE, SENTENCES = "ngrams", "none", "sentences"
RECOMMENDED = "sentence-transformers/all-MiniLM-L6-v2"
ENCODER_BYTES = 900 * MIB
"""sentence-transformers, a small encoder and one batch take about this much."""


@dataclass(frozen=True)
class SentenceEncoder:
    name: str
    """This is a name on the Hugging Face hub, or a folder."""
    key: str


def uses_sentences(named: str | None) -> bool:
    return named not in (None, NGRAMS, NONE)


def settled_name(named: str | None) -> str | None:
    """Return `--text-encoder` as a model keeps it, with a folder's whole path. Refuse one that cannot run."""
    if named is None or not uses_sentences(named):
        return None if named == NGRAMS else named
    require_extra("sentence_transformers", "text", f"--text-encoder {named}")
    if (folder := Path(named).expanduser()).is_dir() and named != SENTENCES:
        return str(folder.resolve())
    if named.startswith(("/", ".", "~")):
        raise InputError(f"--text-encoder: there is no folder {named}.")
    return RECOMMENDED if named == SENTENCES else named


def sentence_encoder(store: Store, name: str) -> SentenceEncoder:
    """Identify an encoder on the hub by name, and a folder by its checksums, which the store remembers."""
    if not (folder := Path(settled_name(name) or "")).is_absolute():
        return SentenceEncoder(name, name)
    entries = sorted(folder.rglob("*"))
    paths = [path for path in entries if path.is_file() and ".git" not in path.parts]
    files = [store.inputs.identify(path) for path in paths]
    for file in files:
        store.inputs.remember(file)
    content = [(str(file.path.relative_to(folder)), file.checksum) for file in files]
    return SentenceEncoder(name, key_of(content))
