"""Which genes differ between groups, and within which cell type."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import Bunch, check_random_state, gen_batches

from .._core.threads import single_threaded_blas
from .._core.types import Array, Table
from .._core.validation import validated
from ..convolution import ConvolutionDeconvolver
from ._cohort import Cohort, relative_cohort
from ._gene_fits import Evidence, GeneFits
from ._inputs import Design, read_design

# The groups must stand out from this many shuffles of them, which is a test at the 5% level.
_SHUFFLES = 19
# That test is most sensitive when this share of the genes changes.
_SPARSITY = 0.01
# Imaginary genes that steady the learnt prior: without a change, and for each candidate.
_UNCHANGED, _CHANGED = 10, 0.5
# A linear change can pass zero. No group's expression is put below this share of the average.
_LEAST_LEVEL = 0.1
# The regressions take the proportions as known and the noise as normal. Without this factor on
# their variances, a q-value of 0.1 meant 0.12 to 0.17 in simulations across studies.
_LEAST_INFLATION = 1.2
_BLOCK_GENES = 1000


@validated(model=[ConvolutionDeconvolver], random_state=["random_state"])
@single_threaded_blas()
def compare_expression(
    model: ConvolutionDeconvolver,
    X: Table,
    group: Any,
    *,
    covariates: Any = None,
    random_state: Any = 0,
) -> Bunch:
    """Find the genes whose expression differs between groups, and the cell types where it does.

    A change within a type shows most in the samples that have most of that type, and in the genes
    that it supplies. Each gene is taken to change in no type, in one, or in all alike, and how
    often each happens is learnt from all genes. A difference in proportions alone is not reported.

    Parameters
    ----------
    model : ConvolutionDeconvolver
        Already fitted.
    X : array, sparse matrix, DataFrame or AnnData of shape (n_samples, n_genes)
        Bulk samples, one from each subject.
    group, covariates
        As for :func:`compare_proportions`.
    random_state : int or RandomState, default=0
        Seeds the shuffles of the groups. Unless the real groups differ more than all 19 of them,
        every q-value is 1.

    Returns
    -------
    Bunch
        - ``cell_types``, of shape (n_types,).
        - ``genes``, of shape (n_genes,): those that ``X`` shares with the reference.
        - ``log_fold_change``, of shape (n_types, n_genes): to base 2, of the second group over the
          first or for each unit of a number. It is shrunk toward 0 as far as it is in doubt.
        - ``qvalue``, of the same shape: the expected share of false calls among all pairs of a
          type and a gene that are at least as sure. It is 1 for a gene that no sample expresses.

    Examples
    --------
    >>> from skdeconv.datasets import make_convolution
    >>> data = make_convolution(n_samples=80, correlation=0, random_state=0)
    >>> model = ConvolutionDeconvolver().fit(data.cells, data.labels)
    >>> is_case = np.arange(80) >= 40
    >>> data.profiles[is_case, 2, 7] *= 4  # in type 2, gene 7 rises
    >>> bulk = np.einsum("ij,ijg->ig", data.proportions, data.profiles)
    >>> np.argwhere(compare_expression(model, bulk, is_case).qvalue < 0.05)
    array([[2, 7]])
    """
    proportions, _, references = model._mixtures(X, all_genes=True)
    design = read_design(X, proportions, group, covariates)
    shares = proportions[design.kept]
    n_samples, n_types = shares.shape
    # The group takes one more, and two are left to show the noise.
    needed = n_types + design.covariates.shape[1] + 3
    if n_samples < needed:
        raise ValueError(
            f"compare_expression needs at least {needed} samples for {n_types} cell types and "
            f"these covariates, but has {n_samples}. Merge types with type_groups."
        )
    cohort = relative_cohort(references, design.kept, shares, needed)
    del references

    # The group is centred, and scaled so that its two ends are one apart.
    centre, span = design.group.values.mean(), np.ptp(design.ends)
    contrast, random = (design.group.values - centre) / span, check_random_state(random_state)
    shuffles = [random.permutation(design.adjusted_group) / span for _ in range(_SHUFFLES)]
    shares = _with_missed_difference(cohort, shares, design, contrast)
    blocks, strengths = [], np.zeros(1 + _SHUFFLES)
    for fits in _fits(cohort, shares, design):
        blocks.append(fits.evidence(contrast))
        strengths += [_strength(one) for one in (blocks[-1], *map(fits.evidence, shuffles))]
    evidence = _deflated(Evidence(*map(np.vstack, zip(*blocks, strict=True))))

    posterior = _posterior(evidence.log_odds)
    # Which types each candidate changes. One that no sample has cannot change with the others.
    changed = np.vstack([np.eye(n_types), np.ones(n_types)]) * shares.any(axis=0)
    levels = 1 + np.multiply.outer((np.array(design.ends) - centre) / span, evidence.shrunk_changes)
    low, high = np.log2(np.maximum(levels, _LEAST_LEVEL))
    log_fold_change = np.zeros((n_types, len(cohort.genes)))
    log_fold_change[:, cohort.testable] = (posterior[:, 1:] * (high - low) / span @ changed).T

    qvalue = np.ones_like(log_fold_change)
    # Genes vary together, so that by chance alone many can seem to differ at once.
    if strengths[0] > strengths[1:].max():
        doubts = posterior[:, :1] + posterior[:, 1:] @ (1 - changed)
        qvalue[:, cohort.testable] = _running_mean(doubts).T
    return Bunch(
        cell_types=model.cell_types_.copy(),
        genes=cohort.genes,
        log_fold_change=log_fold_change,
        qvalue=qvalue,
    )


def _fits(cohort: Cohort, shares: Array, design: Design) -> Iterator[GeneFits]:
    for genes in gen_batches(cohort.values.shape[1], _BLOCK_GENES):
        yield GeneFits(
            cohort.values[:, genes], shares, cohort.profiles[:, genes], design.covariates
        )


def _with_missed_difference(
    cohort: Cohort, shares: Array, design: Design, contrast: Array
) -> Array:
    """Add to the proportions the part of their difference that the estimates missed.

    A missed difference d changes every gene by d @ its profile, which would pass for a change of
    expression. So d is the robust regression of the genes' changes on the profiles.
    """
    parts = []
    for fits in _fits(cohort, shares, design):
        changes, precisions, _ = fits.evidence(contrast)
        parts.append((fits.profiles, changes[:, -1], precisions[:, -1]))
    profiles, changes, precisions = map(np.hstack, zip(*parts, strict=True))
    is_present = shares.max(axis=0) > 0
    profiles, missed = profiles * is_present[:, None], np.zeros(len(profiles))
    for _ in range(10):  # Geman and McClure's weights, which ignore the genes that really change
        roots = precisions**0.5 / (1 + precisions * (changes - missed @ profiles) ** 2 / 4)
        missed = np.linalg.lstsq((profiles * roots).T, changes * roots)[0]
    return np.maximum(shares + np.outer(contrast, missed), 0) * is_present


def _strength(evidence: Evidence) -> float:
    """The log odds that a few of these genes change rather than none, but for a constant."""
    return np.logaddexp(0, evidence.log_odds.max(axis=1) + np.log(_SPARSITY)).sum()


def _deflated(evidence: Evidence) -> Evidence:
    """Widen the errors by as much as the unchanged genes scatter more than they should.

    A hidden factor that happens to go with the groups moves many genes a little (Efron 2004).
    """
    widened, squares = evidence, (evidence.squares * (1 - 2 / evidence.df))[:, -1]  # of mean one
    for _ in range(5):
        unchanged = _posterior(widened.log_odds)[:, 0]
        inflation = (unchanged @ squares + _UNCHANGED) / (unchanged.sum() + _UNCHANGED)
        widened = evidence._replace(
            precisions=evidence.precisions / max(inflation, _LEAST_INFLATION)
        )
    return widened


def _posterior(log_odds: Array) -> Array:
    """Each gene's chance of no change and of each candidate, under a prior that EM learns."""
    log_odds = np.column_stack([np.zeros(len(log_odds)), log_odds])
    odds = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
    counts = imaginary = np.append(_UNCHANGED, np.full(odds.shape[1] - 1, _CHANGED))
    for _ in range(200):
        counts = imaginary + counts * (1 / (odds @ counts) @ odds)
    return odds * counts / (odds @ counts)[:, None]


def _running_mean(doubts: Array) -> Array:
    """For each entry, the mean of all that are no larger."""
    doubts = np.minimum(doubts, 1)
    ordered = np.sort(doubts, axis=None)
    means = ordered.cumsum() / np.arange(1, len(ordered) + 1)
    return means[np.searchsorted(ordered, doubts, side="right") - 1]
