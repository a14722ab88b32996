"""Kernel generators for stages: LLVM IR for the CPU, and CUDA C or WGSL for GPUs."""
