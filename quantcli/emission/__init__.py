"""The only code that writes quantization nodes."""
