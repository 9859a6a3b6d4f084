"""Which cell types, and which genes within them, differ between groups of bulk samples."""

from ._expression import compare_expression
from ._proportions import compare_proportions

__all__ = ["compare_expression", "compare_proportions"]
