"""The report: one HTML file about a model, made from the results of the other packages."""
