"""What a partition is lowered to: instructions, their prepared constants, and their place in a program."""
