"""The GPU kernels of stages. Each is written once, and rendered to every dialect."""
