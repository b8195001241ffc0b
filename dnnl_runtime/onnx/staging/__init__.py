"""A model as a script: compiled graphs, and between them the branches, loops and sizes that depend on their results."""
