"""The sorting task, its metrics and its maps."""
