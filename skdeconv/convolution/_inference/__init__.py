"""What a sample's likelihood says: proportions, intervals, tests and profiles."""
