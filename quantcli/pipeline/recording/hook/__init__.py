"""The part of `quantcli record` that runs inside the user's program.

That Python may be another than quantcli's, and older. So this package is copied to the program's
path, and imports nothing of ours and no library but NumPy, which ONNX Runtime needs too.
"""
