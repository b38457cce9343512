"""Finds the files beside a dataset's own: those that give its split, and those that go unread."""

import re
from collections.abc import Iterable
from pathlib import Path

from graphmill.tables.file_kinds import MATRICES, is_leftover, kind_of, may_be_table, stem_of

SPLITS = ("train", "valid", "test")
_SPLIT_WORDS = {
    "train": "train|training",
    "valid": "valid|val|validation|dev",
    "test": "test|testing",
}
_SUFFIX_WORDS = "idx|index|indices|masks?|ids?|nodes|set|split|triples"
_WHOLE_SPLIT = r"splits?([_ -]?(idx|index|indices|dict|masks?))?|masks"
_LOOKS_LIKE_INPUT = re.compile(
    r"(^|[^a-z])(train|training|val|valid|validation|test|splits?|masks?|labels?|targets?|class(es)?"
    r"|feats?|features?|embeddings?|edges?|nodes?|weights?"
    r"|users?|items?|attributes?)([^a-z]|$)|^[xy]$"
)


def split_named(stem: str) -> str | None:
    """Return the split that a name such as `val_mask` or `idx_train` stands for."""
    for split, words in _SPLIT_WORDS.items():
        pattern = rf"(({_SUFFIX_WORDS})[_ -]?)?({words})([_ -]?({_SUFFIX_WORDS}))?"
        if re.fullmatch(pattern, stem.lower()):
            return split
    return None


def _files_in(folder: Path) -> list[Path]:
    inner = (each for name in ("split", "splits") for each in sorted(folder.glob(f"{name}/*")))
    return [each for each in (*sorted(folder.iterdir()), *inner) if not is_leftover(each)]


def split_files(folder: Path, taken: Iterable[Path]) -> dict[str, Path]:
    """Return by role the files that may give the split. Of two for one role, `train_idx` comes first."""
    found, used = dict[str, Path](), {each.resolve() for each in taken}
    for path in sorted(_files_in(folder), key=lambda each: not stem_of(each).endswith("_idx")):
        readable = kind_of(path) in MATRICES or (kind_of(path) and may_be_table(path))
        if path.is_file() and readable and path.resolve() not in used:
            if split := split_named(stem_of(path)):
                found.setdefault(f"{split}_idx", path)
            elif re.fullmatch(_WHOLE_SPLIT, stem_of(path)):
                found.setdefault("split", path)
    roles = [f"{split}_idx" for split in SPLITS if f"{split}_idx" in found]
    return {role: found[role] for role in roles or found}


def unread_notes(folder: Path, taken: Iterable[Path]) -> tuple[str, ...]:
    """Name the files that look as if they were meant to be read, and are not."""
    used = {each.resolve() for each in taken}
    unread = [
        str(path.relative_to(folder))
        for path in _files_in(folder)
        if _LOOKS_LIKE_INPUT.search(stem_of(path)) and kind_of(path) not in (".toml", ".md", ".py")
        if not any(each.is_relative_to(path.resolve()) for each in used)
    ]
    more = f", and {len(unread) - 8:,} more" if len(unread) > 8 else ""
    shown = ", ".join(map(repr, unread[:8])) + more
    note = f"These lie beside the data in {folder.name or folder}, and are not read: {shown}."
    return (note,) if unread else ()
