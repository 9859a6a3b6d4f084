"""Simulators with a known truth, and two small real data sets."""

from ._bulk import load_pbmc, make_convolution
from ._counts import load_oaks, make_counts
from ._surveys import make_survey

__all__ = ["load_oaks", "load_pbmc", "make_convolution", "make_counts", "make_survey"]
