"""The job of `resolve`. `job` is the way in."""
