"""Writes an atlas to a NumPy archive, and reads it back, as docs/reference-files.md describes."""

import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.labels import label_array
from ..._core.types import Array
from .._model.atlas import Atlas, Calibration, Profiles, Sizes
from .._model.covariance import Covariances, Diagonal, Full, LowRank
from .expression import type_names

_FORMAT, _VERSION = "skdeconv.Reference", 1
# These names are the format. The fields that they fill may be renamed, but they may not.
_PROFILES = "means", "variances", "mean_errors", "marker_errors"
_SIZES = "cell_sizes", "size_errors", "size_spreads"
_CALIBRATION = "calibration_factors", "calibration_errors", "calibration_samples"


def save_atlas(atlas: Atlas, path: Path) -> None:
    """Write beside ``path`` and then rename, so that no reader ever sees half a file."""
    header = {
        "format": _FORMAT,
        "version": _VERSION,
        "cell_types": atlas.cell_types.tolist(),
        "genes": None if atlas.genes is None else atlas.genes.tolist(),
        "structure": atlas.covariances.name,
        "n_markers": atlas.n_markers,
    }
    arrays: dict[str, Any] = {"header": np.array(json.dumps(header, default=_plain).encode())}
    arrays |= zip(_PROFILES + _SIZES, atlas.profiles + atlas.sizes, strict=True)
    arrays["markers"], covariances = atlas.markers, atlas.covariances
    if isinstance(covariances, LowRank):
        arrays |= {"loadings": covariances.loadings, "owners": covariances.owners}
        arrays["covariances"] = covariances.specific
    else:
        arrays["covariances"] = covariances.to_array()
    if atlas.calibration:
        arrays |= zip(("calibration_yields", *_CALIBRATION), atlas.calibration, strict=True)

    if not path.parent.is_dir():  # or the error would name the temporary file
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}.")
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary.open("xb") as file:
            np.savez_compressed(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _plain(label: Any) -> Any:
    if isinstance(label, np.generic):
        return label.item()
    raise TypeError(f"The label {label!r} cannot be stored. Use text, numbers or tuples of them.")


def load_atlas(path: Path) -> Atlas:
    foreign = f"{path} is not a reference that Reference.save wrote."
    with path.open("rb") as file:
        if not b"PK".startswith(file.read(2)):  # the mark of a zip archive
            raise ValueError(foreign)
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                header = _header(archive)
                if header.get("version") == _VERSION:
                    return _atlas(header, archive)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError) as error:
            raise ValueError(f"{path} is truncated or damaged: {error}") from error
    if not isinstance(header.get("version"), int):
        raise ValueError(foreign)
    raise ValueError(
        f"{path} has format version {header['version']}, but this skdeconv reads only version "
        f"{_VERSION}. A newer release wrote it: upgrade skdeconv."
    )


def _header(archive: Any) -> dict[str, Any]:
    """The header, or nothing if the archive is someone else's."""
    try:
        header = json.loads(archive["header"].item())
    except (KeyError, TypeError, ValueError):
        return {}
    return header if isinstance(header, dict) and header.get("format") == _FORMAT else {}


def _atlas(header: dict[str, Any], archive: Any) -> Atlas:
    def read(name: str, *shape: int, dtype: type = float) -> Array:
        array: Array = np.ascontiguousarray(archive[name], dtype)
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, not {shape}")
        return array

    cell_types = type_names(map(_label, header["cell_types"]))
    genes = None if header["genes"] is None else label_array(map(_label, header["genes"]))
    n_types, n_markers = len(cell_types), archive["markers"].size
    n_genes = archive["means"].shape[-1] if genes is None else len(genes)
    markers = read("markers", n_markers, dtype=int)
    if not n_markers or (np.diff(markers, prepend=-1, append=n_genes) <= 0).any():
        raise ValueError("markers are not increasing positions among the genes")

    covariances: Covariances
    if header["structure"] == "full":
        covariances = Full(read("covariances", n_types, n_markers, n_markers))
    elif header["structure"] == "low_rank":
        owners = read("owners", archive["owners"].size, dtype=int)
        if not np.isin(owners, range(n_types)).all():
            raise ValueError("owners are not positions among the cell types")
        loadings = read("loadings", len(owners), n_markers)
        covariances = LowRank(read("covariances", n_types, n_markers), loadings, owners)
    else:
        covariances = Diagonal(read("covariances", n_types, n_markers))

    calibration = None
    if "calibration_yields" in archive:
        n_fitted = n_types + (archive["calibration_factors"].size > n_types)
        learnt = (read(name, n_fitted) for name in _CALIBRATION)
        calibration = Calibration(read("calibration_yields", n_types), *learnt)
    profiles = Profiles(*(read(name, n_types, n_genes) for name in _PROFILES))
    sizes = Sizes(*(read(name, n_types) for name in _SIZES))
    parts = profiles, sizes, markers, covariances, header["n_markers"], calibration
    return Atlas(cell_types, genes, *parts)


def _label(stored: Any) -> Any:
    """JSON holds a tuple as a list."""
    return tuple(map(_label, stored)) if isinstance(stored, list) else stored
