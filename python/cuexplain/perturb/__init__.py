"""Backgrounds, and predictions on rows mixed from two sources."""
