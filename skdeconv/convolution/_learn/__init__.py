"""What is learnt from labelled rows and from measured samples, on plain arrays."""
