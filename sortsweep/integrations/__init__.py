"""A schedule in the types of other libraries. Each module imports its library, and nothing else imports them."""
