"""Models as stem -> body -> head, users' own models, and saved models."""
