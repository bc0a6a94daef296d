"""Tables, their columns and players, and backgrounds. Knows no model and no method."""
