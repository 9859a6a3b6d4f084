"""Poisson log-normal PCA with missing cells."""
