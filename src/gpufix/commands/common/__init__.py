"""What the commands that change an environment share: apply, repair and undo."""
