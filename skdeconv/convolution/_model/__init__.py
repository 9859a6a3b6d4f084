"""The likelihood of a bulk sample, on plain arrays."""
