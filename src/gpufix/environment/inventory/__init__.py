"""What an environment holds, and which builds its GPU packages are."""
