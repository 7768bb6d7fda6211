"""The jobs behind the commands. `sortsweep` exports them lazily."""
