"""From a user's table to checked counts, offsets and designs."""
