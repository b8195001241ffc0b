"""What a graph backend is given, and what it fills in."""
