"""Training of the `prior` kind."""
