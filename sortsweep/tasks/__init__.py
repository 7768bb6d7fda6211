"""What a model learns (the paper's task, a user's task or recorded data), and how it is scored."""
