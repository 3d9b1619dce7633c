"""Runs real operations in an environment, to show that it works on the GPU."""
