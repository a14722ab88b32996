"""``samepix ocr``: `command` parses the arguments, and `transcript` does the work."""
