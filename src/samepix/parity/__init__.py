"""Where and why two results differ: `check` and `identify`."""
