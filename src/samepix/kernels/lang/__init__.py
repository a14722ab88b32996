"""The languages that kernels are written in, and their compilation: LLVM IR, CUDA C and WGSL."""
