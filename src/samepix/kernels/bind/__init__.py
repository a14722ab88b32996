"""Binds a stage to its memory, giving a kernel variant and the numbers and tables that it reads."""
