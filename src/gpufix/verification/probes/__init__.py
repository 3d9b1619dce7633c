"""Scripts that run under the environment's own Python, 3.6 or later, where gpufix is absent.

An operation is a function of its framework's module and `on_gpu`. It returns a flat list of
numbers, which should be the same on either device. Only one GPU is visible to it.
"""
