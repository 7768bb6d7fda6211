"""One window, a curriculum of them, and the store that keeps their results."""
