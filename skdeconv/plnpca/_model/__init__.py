"""The ELBO of the count model, on plain arrays."""
