"""Tables, devices, batching, results and errors. Knows no model and no method."""
