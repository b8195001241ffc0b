"""The result of lowering: instructions, their prepared constants, and how they are recorded in a program."""
