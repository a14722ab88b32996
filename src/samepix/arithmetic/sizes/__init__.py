"""Each tool's rules for output sizes and tile grids."""
