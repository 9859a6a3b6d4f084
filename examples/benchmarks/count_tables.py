"""Reads the count tables of the benchmarks.

The data folder has a folder for each table, with ``counts.csv`` (an empty cell is a gap),
``holdout.csv`` (1 marks a cell to hide) and perhaps ``covariates.csv`` and ``offsets.csv``.
"""

import argparse
from pathlib import Path

import pandas as pd


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the folder of count tables")
    arguments.add_argument("--only", nargs="+", metavar="TABLE", help="the tables to use")
    return arguments


def folders(args):
    found = sorted(path.parent for path in args.data.glob("*/counts.csv"))
    if not found:
        raise SystemExit(f"{args.data} has no */counts.csv")
    return [folder for folder in found if not args.only or folder.name in args.only]


def read(path):
    return pd.read_csv(path, index_col=0)


def hidden_cells(folder):
    """Return the table that imputers see, the mask of hidden cells, and their true counts."""
    counts = read(folder / "counts.csv").astype(float)
    hidden = read(folder / "holdout.csv").to_numpy(bool)
    return counts.mask(hidden).to_numpy(), hidden, counts.to_numpy()[hidden]
