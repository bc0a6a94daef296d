"""Surrogates, rules and counterfactuals for single rows."""
