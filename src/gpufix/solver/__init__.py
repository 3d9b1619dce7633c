"""Locks a project around its stack, and moves packages until the two agree. Start at `loop`."""
