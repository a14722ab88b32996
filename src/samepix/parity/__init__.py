"""`check` and `identify`, which find where and why two results differ."""
