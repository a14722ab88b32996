"""Writes array files, and decides which existing files a command may overwrite."""
