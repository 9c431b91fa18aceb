"""A task says what is predicted for an example, and how that is learned and scored."""
