"""A whole graph as one callable."""
