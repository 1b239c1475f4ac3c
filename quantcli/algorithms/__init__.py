"""Ways to lower the error of quantization, one a file. `search/steps.py` tries them in turn."""
