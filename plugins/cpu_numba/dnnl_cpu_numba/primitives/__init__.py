"""The implementations. Each turns a problem into a recipe of passes, and compiles nothing."""
