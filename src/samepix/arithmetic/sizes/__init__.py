"""Each tool's rules for output sizes and tile grids. `rules` has the table of them."""
