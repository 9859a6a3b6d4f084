"""Maximises the ELBO."""
