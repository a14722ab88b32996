"""Finds the files that a command's arguments name, and reports those that cannot be used."""
