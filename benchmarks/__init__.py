"""quantcli measured beside its peers on real models. README.md says how to run it."""
