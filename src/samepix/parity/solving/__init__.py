"""Works back from a tensor to the steps that made it, for `identify` and for diagnosis."""
