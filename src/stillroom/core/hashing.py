"""Stable hashes, which decide what must not change between runs or machines."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np


def text_hashes(texts: Iterable[str], seed: int) -> np.ndarray:
    """A 64-bit number for each text. Texts that differ only in letter case or spacing get the same one."""
    salt = f"{seed}\n"
    digests = (hashlib.blake2b((salt + " ".join(text.casefold().split())).encode(), digest_size=8) for text in texts)
    return np.frombuffer(b"".join(digest.digest() for digest in digests), dtype="<u8")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: object) -> str:
    """A digest of arrays and of anything that JSON or `repr` can spell."""
    digest = hashlib.sha256()
    for part in parts:
        spelled = part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part, default=repr).encode()
        digest.update(hashlib.sha256(spelled).digest())
    return digest.hexdigest()
