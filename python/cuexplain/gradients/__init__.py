"""Attributions for differentiable models."""
