"""The interface between the graph compiler and its backends."""
