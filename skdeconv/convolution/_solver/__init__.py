"""Maximises a sample's likelihood with NLopt."""
