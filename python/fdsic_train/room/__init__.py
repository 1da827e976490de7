"""Training for the `room` kind."""
