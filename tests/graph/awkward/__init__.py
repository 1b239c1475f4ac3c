"""Small models of the kinds that break quantizers. Each must work in every mode and target."""

from tests.graph.awkward import control_flow, convolutions, exports, products, values

CASES = control_flow.CASES | convolutions.CASES | exports.CASES | products.CASES | values.CASES
