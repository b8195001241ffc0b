"""Runs a model as a script: compiled graphs, and between them the branches, loops and sizes that depend on data."""
