"""From a user's tables to checked expression, aligned by gene."""
