"""The paper's model: a transformer that predicts the interference sample by sample."""
