"""Compiled kernels, row blocks and the runtime."""
