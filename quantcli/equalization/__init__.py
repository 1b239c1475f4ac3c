"""Float-to-float rescaling of channels, so that one scale fits a whole tensor."""
