"""Removes from a mirror what no kept version and no job's last run needs. Other objects are left alone."""

import json
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from graphmill.runtime.bucket import AccessError, Bucket, Listed
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Facts
from graphmill.store.leases import cleaning
from graphmill.store.ownership import KEY, PROMOTION_STATE, STAGE_NAME
from graphmill.store.retention import CHECKPOINT_DAYS, data_among, versions_to_keep

_VERSION = re.compile(r"models/([^/]+)/([1-9][0-9]*)\.json")
_ARTIFACT = re.compile(rf"artifacts/({STAGE_NAME.pattern})\.json")
_RECORD = re.compile(rf"jobs/{KEY.pattern}\.json|models/[^/]+/{PROMOTION_STATE}")
_FILE = re.compile(rf"files/({KEY.pattern})")
_TEMPORARY = re.compile(rf"work/{STAGE_NAME.pattern}/[\w.]+|leases/\w+-{KEY.pattern}")
AT_ONCE, BATCH = 8, 500


def _read(bucket: Bucket, names: list[str]) -> dict[str, Facts]:
    def record(name: str) -> Facts:
        try:
            return dict(json.loads((bucket.read(name) or (b"",))[0]))
        except (ValueError, TypeError):
            raise InputError(
                f"{bucket.address}/{name} is damaged, so it is unknown what it needs. Nothing in the "
                "bucket is removed. Restore it from a backup, or delete it."
            ) from None

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return dict(zip(names, pool.map(record, names), strict=True))


def _unneeded(bucket: Bucket, objects: list[Listed], keep: int | None) -> list[str]:
    """List what may go. Manifests come first, so that a clean-up which is cut short leaves none broken."""
    names, numbers = [each.name for each in objects], defaultdict[str, list[int]](list)
    versions = {f"{x[1]}@{x[2]}": x[0] for x in map(_VERSION.fullmatch, names) if x}
    artifacts = {x[1]: x[0] for x in map(_ARTIFACT.fullmatch, names) if x}
    records = _read(bucket, [*versions.values(), *filter(_RECORD.fullmatch, names)])
    for name, number in sorted((x, int(y)) for x, y in (each.split("@") for each in versions)):
        numbers[name].append(number)
    states = {name: records.get(f"models/{name}/{PROMOTION_STATE}", {}) for name in numbers}
    facts = {version: records[name].get("facts", {}) for version, name in versions.items()}
    kept = versions_to_keep(numbers, states, lambda x: facts.get(x, {}), keep) & versions.keys()
    wanted = {name for each in kept for name in data_among(facts[each], artifacts.get)}
    for job in (each for name, each in records.items() if name.startswith("jobs/")):
        wanted |= {*job["used"], *job["results"]}
    needed = {versions[each]: records[versions[each]] for each in kept}
    while more := [artifacts[x] for x in wanted & artifacts.keys() if artifacts[x] not in needed]:
        needed |= (found := _read(bucket, more))
        wanted = {x for each in found.values() for x in each["facts"].get("parts", {}).values()}
    contents = {file["xxh3"] for each in needed.values() for file in each["files"].values()}
    stale = max(each.written for each in objects) - CHECKPOINT_DAYS * 86_400
    return [
        *(name for name in (*versions.values(), *artifacts.values()) if name not in needed),
        *(x[0] for x in map(_FILE.fullmatch, names) if x and x[1] not in contents),
        *(x.name for x in objects if _TEMPORARY.fullmatch(x.name) and x.written < stale),
    ]


def clean_mirror(bucket: Bucket, keep: int | None, dry_run: bool) -> Facts:
    """Return the objects that were `removed`. If a worker is writing, the bucket is `busy`, and none are."""
    with cleaning(bucket) as is_alone:
        objects, removed = bucket.listing(), list[str]()
        unneeded = _unneeded(bucket, objects, keep) if is_alone else []
        for at in range(0, len(unneeded), BATCH):
            if not (is_alone and is_alone()):
                break
            try:
                if not dry_run:
                    bucket.delete(unneeded[at : at + BATCH])
            except AccessError as error:
                note(f"The bucket is not cleaned. {error}")
                break
            removed += unneeded[at : at + BATCH]
    if not is_alone:
        note(f"A worker is writing to {bucket.address}, so that is not cleaned this time.")
    sizes = {each.name: each.size for each in objects}
    freed = sum(sizes[name] for name in removed)
    left = sum(sizes.values()) - freed
    return {"removed": removed, "freed_bytes": freed, "bytes": left, "busy": not is_alone}
