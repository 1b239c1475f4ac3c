"""From text files, as people save them, to the inputs of a language model."""
