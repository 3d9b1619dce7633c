"""Compares an environment with a lock, and says what `apply` would change. It changes nothing."""
