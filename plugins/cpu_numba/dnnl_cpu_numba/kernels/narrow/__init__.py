"""Float rows times weights of 4, 8 or 16 bits, which are widened only in registers or in the first-level cache.

| Module | Job |
|---|---|
| `operands` | The product as data, and how its weights, scales and zero points are read |
| `arithmetic` | What a way of multiplying supplies |
| `in_floats`, `in_integers`, `on_amx` | The ways: exactly, or with src rounded where that is permitted |
| `kernel` | The steps and their jobs, for a few rows and for many |
"""
