"""``samepix run``: `command` parses the arguments, and `job` does the work."""
