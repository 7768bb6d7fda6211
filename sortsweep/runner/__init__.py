"""What several commands share: checks before a start, and runs with their folder, cluster and MLflow."""
