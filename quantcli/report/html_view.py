"""The record as one HTML page that needs no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from quantcli.record import Report
from quantcli.report import verdict


def render(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("quantcli.report"), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("report.html").render(
        headline=verdict.headline(report), figures=verdict.figures(report)
    )
