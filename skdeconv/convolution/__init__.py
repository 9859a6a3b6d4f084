"""Cell-type proportions of bulk expression samples, by a Gaussian convolution model."""

from .deconvolver import ConvolutionDeconvolver
from .functions import gradient_loglik, hessian_loglik, loglik_multivariate
from .pseudobulk import make_pseudobulk
from .reference import Reference
from .simplex import isometric_logistic, isometric_logratio

__all__ = [
    "ConvolutionDeconvolver",
    "Reference",
    "gradient_loglik",
    "hessian_loglik",
    "isometric_logistic",
    "isometric_logratio",
    "loglik_multivariate",
    "make_pseudobulk",
]
