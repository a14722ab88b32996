"""Each library's resize, as tap rules and passes."""
