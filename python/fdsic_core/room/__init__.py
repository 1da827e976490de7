"""The `room` kind: a transformer finds the echoes, and the one radio that all are heard through."""
