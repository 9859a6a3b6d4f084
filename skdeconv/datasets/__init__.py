"""Simulators with a known truth, and two small real data sets."""

from ._counts import load_oaks, make_counts

__all__ = ["load_oaks", "make_counts"]
