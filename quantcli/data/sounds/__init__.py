"""From audio files to the waveforms or features that a speech model takes."""
