"""Keeps compiled kernels between processes.

Numba's own cache checks only a kernel's own file, while ours take in code and constants from
others. It also trusts its files, and stops the program if it cannot write them.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_CHECKSUM_BYTES = sha256().digest_size


@cache
def _sources_digest() -> str:
    """Changes with any line of the package, and with what compiles it."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return _digest(sys.version, numba.__version__, *(source.read_bytes() for source in sources))


def _digest(*parts: Any) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:16]


class KernelCache(FunctionCache):
    """Numba's cache, in its usual folder, with our files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Read at import: an upgrade may replace the sources under a running program.
        sources = _sources_digest()
        self._cache_file = _Files(Path(self.cache_path), self._impl.filename_base, sources)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk only costs the next process its wait
            super().save_overload(signature, compiled)


class _Files:
    """A file for each signature, named after the sources that made it, and with a checksum."""

    def __init__(self, folder: Path, kernel: str, sources: str) -> None:
        self._folder, self._kernel, self._sources = folder, kernel, sources

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if sha256(content).digest() == checksum:
                return pickle.loads(content)
        return None

    def save(self, key: Any, compiled: Any) -> None:
        content = dumps(compiled)
        self._path(key).write_bytes(sha256(content).digest() + content)
        for other in self._folder.glob("*.kernel"):
            if not other.name.startswith(self._sources):
                other.unlink()

    def _path(self, key: Any) -> Path:
        return self._folder / f"{self._sources}-{self._kernel}-{_digest(key)}.kernel"
