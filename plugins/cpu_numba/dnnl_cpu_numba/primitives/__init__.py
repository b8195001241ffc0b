"""The implementations. Each turns a problem into a list of passes, and compiles nothing until the plan is built."""
