"""Which genes differ between groups, and within which cell type."""

from typing import Any

import numpy as np
from scipy.special import log_softmax
from scipy.stats import false_discovery_control
from sklearn.utils import Bunch, check_random_state, gen_batches

from .._core.threads import single_threaded_blas
from .._core.types import Array, Table
from .._core.validation import validated
from ..convolution import ConvolutionDeconvolver
from ._cohort import relative_cohort
from ._gene_fits import Evidence, GeneFits, linearised
from ._inputs import read_design

# Shuffles of the groups, which show how strong a gene can seem by chance.
_SHUFFLES = 19
# Imaginary genes that steady the learnt prior: without a change, and for each candidate.
_UNCHANGED, _CHANGED = 10, 0.5
# The regressions take the proportions as known and the noise as normal, so they are too sure. One
# factor widens their variances, and the other divides the log odds of one type against another.
_INFLATION, _TEMPERING = 1.2, 1.5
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
        Seeds the shuffles of the groups, which show how much genes differ by chance.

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
    >>> found = compare_expression(model, bulk, is_case)
    >>> np.argwhere(found.qvalue < 0.05)
    array([[2, 7]])

    As a table, with a row for each type and gene:

    >>> import pandas as pd
    >>> pairs = pd.MultiIndex.from_product([found.cell_types, found.genes], names=["type", "gene"])
    >>> table = pd.DataFrame({k: found[k].ravel() for k in ("log_fold_change", "qvalue")}, pairs)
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

    # The group is scaled so that its two ends are one apart.
    span, random = np.ptp(design.ends), check_random_state(random_state)
    contrast = (design.group.values - design.group.values.mean()) / span
    shuffles = [random.permutation(design.adjusted_group) / span for _ in range(_SHUFFLES)]
    blocks, by_chance = [], []
    for genes in gen_batches(cohort.values.shape[1], _BLOCK_GENES):
        values, profiles = linearised(cohort.values[:, genes], shares, cohort.profiles[:, genes])
        fits = GeneFits(values, shares, profiles, design.covariates)
        blocks.append(fits.evidence(contrast))
        by_chance += [_strengths(fits.evidence(shuffle)) for shuffle in shuffles]
    evidence = Evidence(*map(np.vstack, zip(*blocks, strict=True)))
    # The posterior takes genes as independent. But they vary together, so that by chance alone
    # many can seem to differ at once. Hence a gene must also stand out from the shuffles.
    of_genes = _against_chance(_strengths(evidence), np.concatenate(by_chance))

    evidence = evidence._replace(precisions=evidence.precisions / _INFLATION)
    which = log_softmax(evidence.log_odds / _TEMPERING, axis=1)
    posterior = _posterior(_strengths(evidence)[:, None] + which)
    # Which types each candidate changes. One that no sample has cannot change with the others.
    changed = np.vstack([np.eye(n_types), np.ones(n_types)]) * shares.any(axis=0)
    doubts = posterior[:, :1] + posterior[:, 1:] @ (1 - changed)
    changes = posterior[:, 1:] * evidence.shrunk_changes @ changed

    qvalue = np.ones((n_types, len(cohort.genes)))
    qvalue[:, cohort.testable] = np.maximum(_qvalues(doubts).T, of_genes)
    log_fold_change = np.zeros_like(qvalue)
    log_fold_change[:, cohort.testable] = changes.T / (span * np.log(2))
    return Bunch(
        cell_types=model.cell_types_.copy(),
        genes=cohort.genes,
        log_fold_change=log_fold_change,
        qvalue=qvalue,
    )


def _strengths(evidence: Evidence) -> Array:
    """Each gene's log odds of any change, but for a constant."""
    return np.logaddexp.reduce(evidence.log_odds, axis=1)


def _against_chance(strengths: Array, by_chance: Array) -> Array:
    """Each gene's q-value, from the share of all shuffled genes that are at least as strong."""
    return false_discovery_control(1 - np.sort(by_chance).searchsorted(strengths) / len(by_chance))


def _posterior(log_odds: Array) -> Array:
    """Each gene's chance of no change and of each candidate, under a prior that EM learns."""
    log_odds = np.column_stack([np.zeros(len(log_odds)), log_odds])
    odds = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
    counts = imaginary = np.append(_UNCHANGED, np.full(odds.shape[1] - 1, _CHANGED))
    for _ in range(200):
        counts = imaginary + counts * (1 / (odds @ counts) @ odds)
    return odds * counts / (odds @ counts)[:, None]


def _qvalues(doubts: Array) -> Array:
    """For each gene and type, the mean of all doubts that are no larger.

    It is the higher of two means: with a vote for each pair, and with one vote for all the types
    in which a gene changes. In the first alone, a sure change in six types would make room for as
    many doubtful genes as six genes do.
    """
    doubts = np.minimum(doubts, 1)
    order = np.argsort(doubts, axis=None)
    ordered = doubts.ravel()[order]
    shared = 1 / np.maximum((1 - doubts).sum(axis=1), 1)[order // doubts.shape[1]]
    votes = np.array([np.ones_like(shared), shared])
    means = ((votes * ordered).cumsum(axis=1) / votes.cumsum(axis=1)).max(axis=0)
    return means[np.searchsorted(ordered, doubts, side="right") - 1]
