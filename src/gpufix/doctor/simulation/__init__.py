"""What each package or program would load, and the faults in that."""
