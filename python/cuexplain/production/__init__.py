"""Serving and monitoring explanations."""
