"""From labelled cells to a reference."""
