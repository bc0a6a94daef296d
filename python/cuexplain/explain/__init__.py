"""What every method shares: the explainer base, maskers, and results with their storage."""
