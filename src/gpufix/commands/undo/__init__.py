"""The job of `undo`. `job` is the way in."""
