"""A lock, and the files that hold one."""
