"""Matmul of a float src with 4-, 8- or 16-bit weights, which are widened only in registers or in the L1 cache.

| Module | Job |
|---|---|
| `operands` | Describes the product, and reads its weights, scales and zero points |
| `arithmetic` | The interface that each way of multiplying implements |
| `in_floats`, `in_integers`, `on_amx` | Multiply exactly, or with src rounded where that is permitted |
| `kernel` | The steps and their jobs, for few rows and for many |

A panel is a group of columns of the weights. A piece is a run of terms along k that share a scale and a zero point. A
band is a group of rows of src that are multiplied together.
"""
