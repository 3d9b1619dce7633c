"""The pip side of a lock, which uv solves."""
