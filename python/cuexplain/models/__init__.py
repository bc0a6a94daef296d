"""What cuexplain knows of each library: its trees, and how to call it."""
