"""A drop-in replacement for transformers' image processors."""
