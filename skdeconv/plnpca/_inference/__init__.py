"""What a fit says: fills, draws, errors and effects."""
