from tests.graphs import batches, build


class Case:
    """A model for `build`. `integer` of its layers must reach a static integer kernel.

    `change` turns a seeded batch into the awkward one.
    """

    def __init__(self, integer, text, change=None, **arguments):
        self.integer, self._text, self._change, self._arguments = integer, text, change, arguments

    @property
    def model(self):
        return build(self._text, **self._arguments)

    @property
    def data(self):
        plain = batches(self.model)
        return [batch | self._change(**batch) for batch in plain] if self._change else plain
