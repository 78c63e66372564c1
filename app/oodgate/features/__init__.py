"""A zoo run over images: its loaded models, batches, the feature cache, and Ray."""
