"""Watch tensors while batches run, and keep their statistics."""
