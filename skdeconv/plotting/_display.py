"""What the displays share: axes, colours and labels."""

from abc import ABC, abstractmethod
from itertools import cycle
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

Axes = Any  # matplotlib's, which is not imported until something is drawn

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLORS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555"]
BLUE, ORANGE, GREY = COLORS[0], COLORS[5], COLORS[7]
_MARKERS = "os^DvPX*<>p"


class Display(ABC):
    """A picture's data, which ``plot`` draws."""

    def plot(self, ax: Axes = None) -> Self:
        """Draw on ``ax``, or on a new figure, and keep them as ``ax_`` and ``figure_``."""
        import matplotlib.pyplot as plt

        self.ax_ = plt.subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        self.ax_.spines[["top", "right"]].set_visible(False)
        self._draw(self.ax_)
        return self

    @abstractmethod
    def _draw(self, ax: Axes) -> None: ...


def point_styles(n: int) -> list[dict[str, str]]:
    """A colour and a shape for each of n groups, so that neither has to do alone."""
    pairs = zip(range(n), cycle(COLORS), cycle(_MARKERS))
    return [{"color": color, "marker": marker} for _, color, marker in pairs]


def label_ticks(axis: Any, names: ArrayLike, most: int = 25) -> None:
    """Name the positions 0, 1, ... of an axis, skipping some if there are too many to read."""
    labels = np.array([str(name) for name in np.asarray(names)])
    shown = np.arange(0, len(labels), -(-len(labels) // most))
    crowded = axis.axis_name == "x" and sum(len(label) + 2 for label in labels[shown]) > 50
    axis.set_ticks(shown, labels[shown], rotation=90 * crowded)


def side_legend(ax: Axes, **options: Any) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, **options)
