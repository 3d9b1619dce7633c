"""The conda side of a lock."""
