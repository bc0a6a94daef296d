"""How a prediction moves with a feature."""
