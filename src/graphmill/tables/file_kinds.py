"""Tells a file's format from its name, or from its being a folder. Nothing here opens a file."""

from pathlib import Path

from graphmill.runtime.errors import InputError

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
TEXT = (".csv", ".tsv", ".txt", ".edgelist")
JSON = (".jsonl", ".ndjson", ".json")
ARRAYS = (".npy", ".pt")
MATRICES = (*ARRAYS, ".npz")
RDF = (".nt", ".ttl")
_OTHER_FORMATS = {
    *(".graphml", ".gml", ".gexf", ".dot", ".xml"),
    *(".rdf", ".owl", ".n3", ".nq", ".trig", ".jsonld"),
    *(".mtx", ".mat", ".h5", ".pkl", ".pickle", ".feather", ".arrow", ".db", ".sqlite"),
    *(".xls", ".ods", ".zip", ".tar", ".tgz", ".xz", ".7z", ".toml", ".yaml", ".md", ".py"),
}
_LEFTOVERS = {".bak", ".old", ".orig", ".tmp", ".partial", ".crc", ".dvc", ".md5", ".sha256"}


def compression_of(path: Path) -> str | None:
    return COMPRESSIONS.get(path.suffix.lower())


def kind_of(path: Path) -> str:
    """Return the file's suffix in lower case, looking past one such as `.gz`."""
    return (Path(path.stem) if compression_of(path) else path).suffix.lower()


def stem_of(path: Path) -> str:
    """Return the file's name in lower case, without its kind and compression."""
    return (Path(path.stem) if compression_of(path) else path).stem.lower()


def is_parquet(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".parquet"


def is_leftover(path: Path) -> bool:
    """Return whether the file is a backup, a checksum or the like, and so holds no data for us."""
    return path.suffix.lower() in _LEFTOVERS or path.name.endswith("~") or path.name[0] in ".~"


def may_be_table(path: Path) -> bool:
    """Return whether a file may be a table, as it may unless its suffix names some other format."""
    return kind_of(path) not in (*_OTHER_FORMATS, *MATRICES, *RDF)


def require_table(path: Path) -> Path:
    if not (path.is_dir() or may_be_table(path)):
        raise InputError(
            f"{path} is a {kind_of(path)} file, which cannot be read as a table. "
            "Save it as .csv, .tsv, .jsonl, .xlsx or .parquet."
        )
    return path
