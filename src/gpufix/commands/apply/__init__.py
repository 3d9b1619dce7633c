"""The job of `apply` with a file. `job` is the way in."""
