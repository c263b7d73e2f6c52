"""Keeps autotune's measurements on disk.

Each problem has a file of its own, which is replaced whole. So processes need no lock, none can
lose another's entry, and damage costs one search.
"""

import dataclasses
import hashlib
import json
import logging
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .plan_log import Measurement

FORMAT_VERSION = 1

_log = logging.getLogger(__name__)


def directory() -> Path:
    if chosen := os.environ.get("BLOBFLOW_CACHE_DIR"):
        return Path(chosen) / "cudnn-plans"
    import platformdirs

    return Path(platformdirs.user_cache_dir("blobflow")) / "cudnn-plans"


def load(key: str) -> tuple[Measurement, ...]:
    """What was stored under `key`; nothing if that is missing, damaged or in another format."""
    try:
        entry = json.loads(_path(key).read_bytes())
        if entry["version"] == FORMAT_VERSION and entry["key"] == key:
            return tuple(_measurement(fields) for fields in entry["measurements"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        _log.debug("no cached plan for %s: %s", key, error)
    return ()


def store(key: str, measurements: Sequence[Measurement]) -> None:
    """Remember `measurements`. A cache that cannot be written only costs time, so is no error."""
    entry = {
        "version": FORMAT_VERSION,
        "key": key,
        "measurements": [dataclasses.asdict(measurement) for measurement in measurements],
    }
    path = _path(key)
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(json.dumps(entry, indent=1), encoding="utf-8")
        partial.replace(path)
    except OSError as error:
        _log.info("cannot cache the plan for %s: %s", key, error)
        with suppress(OSError):
            partial.unlink()


def _path(key: str) -> Path:
    return directory() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def _measurement(fields: Any) -> Measurement:
    match fields:
        case {"plan": str(plan), "workspace_bytes": int(nbytes), "seconds": float(seconds)}:
            return Measurement(plan, nbytes, seconds)
    raise ValueError(f"not a measurement: {fields!r}")
