"""Building the graph that gets compiled."""
