"""What to try, what became of it, and which is best. Knows nothing of Ray."""
