"""Simulators with a known truth, two small real data sets, and a ready model of blood."""

from ._blood import fetch_blood_deconvolver, fetch_human_genes
from ._bulk import load_pbmc, make_convolution
from ._counts import load_oaks, make_counts
from ._surveys import make_survey

__all__ = [
    "fetch_blood_deconvolver",
    "fetch_human_genes",
    "load_oaks",
    "load_pbmc",
    "make_convolution",
    "make_counts",
    "make_survey",
]
