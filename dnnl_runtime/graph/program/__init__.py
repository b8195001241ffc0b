"""A compiled partition: its steps, its memory and its prepared constants."""
