"""What both models share: reading tables, checking parameters, and driving NLopt."""
