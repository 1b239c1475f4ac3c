"""Turn files, loaders and random filler into batches that fit a model."""
