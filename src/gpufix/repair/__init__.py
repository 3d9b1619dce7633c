"""The job of `apply --repair`: the smallest change that makes an installed stack fit."""
