"""Errors, option checks, devices and batching."""
