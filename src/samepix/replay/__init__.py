"""Plans each row of a call in native code, by replaying what the Python planner did for another.

The planner runs on symbolic numbers, and what it did becomes a tape of instructions. One
interpreter, compiled once for each machine, runs the tape for every row. A row that takes a branch
that no row has taken is planned in Python, which adds that branch. So each rule is written once,
and errors come from Python with their usual messages.
"""
