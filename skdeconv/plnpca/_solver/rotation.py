"""Moves along the directions that leave every cell's predictor unchanged.

Mixing the latent axes, or trading a part of them for covariate effects, changes only the priors'
terms. Gradient steps crawl along these directions, so they get a small problem of their own.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._core.optimize import minimize
from ..._core.types import Array
from .._model.counts import Block, CountTable
from .._model.linalg import inverse_root, ridged, unpack
from .._model.parameters import Parameters, Rows
from .._model.priors import theta_prior, theta_summary

_MAX_EVALS = 40


def regauge(table: CountTable, parameters: Parameters, rows: Rows, tolerance: float) -> Parameters:
    """Return the columns in the best frame, and move ``rows`` into that frame in place."""
    frame = _best_frame(table, parameters, rows, tolerance)
    d, model = parameters.d, parameters.model
    to_latent, mixing = np.linalg.inv(frame)[d:], frame[d:, d:]

    def move(block: Block) -> None:
        old = rows[block.rows]
        precision = mixing.T @ old.precision @ mixing
        if not model.bayesian:  # a diagonal posterior cannot turn with the frame: refit it
            precision += np.eye(parameters.q) - mixing.T @ mixing
        mean = np.hstack([block.design, old.mean]) @ to_latent.T
        rows[block.rows] = Rows.from_precision(mean, precision, model)

    table.each(move)
    covariance = frame.T @ parameters.covariance @ frame
    return replace(parameters, theta=parameters.theta @ frame, covariance=covariance)


def _best_frame(table: CountTable, parameters: Parameters, rows: Rows, tolerance: float) -> Array:
    """Find the matrix ``A`` for ``theta ← theta A`` and ``t ← A⁻¹ t`` that keeps the covariates."""
    (p, k), d, weights = parameters.theta.shape, parameters.d, table.weights
    regressors = np.hstack([table.design, rows.mean])
    second_moment = regressors.T @ (weights[:, None] * regressors)
    if parameters.model.bayesian:
        second_moment[d:, d:] += unpack(weights @ rows.variance)
        entropy_loss = _volume_loss(weights.sum() - p)
    else:
        entropy_loss = _diagonal_loss(rows.precision, weights)
    average, scatter = theta_summary(parameters)

    scale = np.eye(k) / np.sqrt(weights.sum())
    # Where few rows leave a covariate direction open, only the prior resists a move along it.
    resistance = second_moment[:d, :d] + parameters.model.bayesian * np.eye(d)
    scale[:d, :d] = inverse_root(ridged(resistance[None]))[0]

    def frame_at(x: Array) -> Array:
        frame = np.eye(k)
        frame[d:] += x.reshape(-1, k) @ scale
        return frame

    def loss(x: Array) -> tuple[float, Array]:
        frame = frame_at(x)
        to_latent = np.linalg.inv(frame)[d:]
        inverse_mixing = to_latent[:, d:]
        latent_moment = to_latent @ second_moment
        prior = theta_prior(average @ frame, frame.T @ scatter @ frame, parameters)
        entropy, entropy_gradient = entropy_loss(frame[d:, d:])

        gradient = (scatter @ frame @ prior.precision)[d:]
        gradient -= np.outer(average[d:], prior.average_gradient)
        gradient[:, :d] -= inverse_mixing.T @ latent_moment[:, :d]
        gradient[:, d:] += entropy_gradient - inverse_mixing.T @ latent_moment @ to_latent.T
        value = np.vdot(latent_moment, to_latent) / 2 + entropy - prior.value
        return value, (gradient @ scale.T).ravel()

    best = minimize(
        loss,
        np.zeros(parameters.q * k),
        is_converged=lambda x, gradient: float(gradient @ gradient) < tolerance,
        max_evals=_MAX_EVALS,
    )
    return frame_at(best.x)


def _volume_loss(count: float) -> Callable[[Array], tuple[float, Array]]:
    """Full covariances turn with the frame, so only its volume changes their entropy."""
    return lambda mixing: (count * np.linalg.slogdet(mixing)[1], count * np.linalg.inv(mixing).T)


def _diagonal_loss(precision: Array, weights: Array) -> Callable[[Array], tuple[float, Array]]:
    """``½ Σ_ik w_i log(1 + t_kᵀ H_i t_k)``: the cost of the best diagonal variances in a frame."""
    n, q, _ = precision.shape
    hessians = (precision - np.eye(q)).reshape(n, q * q)

    def loss(mixing: Array) -> tuple[float, Array]:
        precisions = 1 + hessians @ (mixing[:, None] * mixing).reshape(q * q, q)
        pooled = (hessians.T @ (weights[:, None] / precisions)).reshape(q, q, q)
        return (weights @ np.log(precisions)).sum() / 2, np.einsum("abk,bk->ak", pooled, mixing)

    return loss
