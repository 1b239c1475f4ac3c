"""All that programs may rely on. `python -m tests.surface` prints it, to record a release."""

import inspect
import json
from importlib import import_module, resources

import click

import quantcli
from quantcli.cli.program import Status, program

DOCUMENTED = ["quantcli.calibration.observer.Observer", "quantcli.calibration.monitor.Handle"]


def flags():
    for name, command in program.commands.items():
        for option in command.params:
            for spelling in option.opts if isinstance(option, click.Option) else []:
                kind = "switch" if option.is_flag else "repeatable" if option.multiple else "value"
                yield f"{name} {spelling} ({kind})"
                yield from (f"{name} {spelling} {c}" for c in getattr(option.type, "choices", ()))


def report_fields():
    schema = json.loads(resources.files("quantcli.report").joinpath("schema.json").read_text())

    def walk(node, path):
        node = schema["$defs"][node["$ref"].split("/")[-1]] if "$ref" in node else node
        for name, field in node.get("properties", {}).items():
            yield f"{path}.{name}"
            yield from [f"{path}.{name} always"] if name in node["required"] else []
            yield from walk(field, f"{path}.{name}")
        for inner in (node.get("items"), node.get("additionalProperties"), *node.get("anyOf", ())):
            yield from walk(inner, path) if inner else ()

    return walk(schema, "report")


def python_names():
    for path in [*(f"quantcli.{name}" for name in quantcli.__all__), *DOCUMENTED]:
        module, _, name = path.rpartition(".")
        found = getattr(import_module(module), name)
        members = {f"{path}.{key}": getattr(found, key) for key in dir(found) if key[0] != "_"}
        for label, member in ({path: found} | members).items():
            yield label
            if inspect.isroutine(member) or member is found:
                yield from _parameters(label, member)


def _parameters(label, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # built into Python
        return
    for place, parameter in enumerate(parameters):
        where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
        plain = isinstance(parameter.default, str | int | float | tuple | None)
        default = f" = {parameter.default!r}" if plain else ""
        yield f"{label}({where}: {parameter.name}{default})"


def surface():
    statuses = [f"exit {status.value} {status.name}" for status in Status]
    return sorted({*flags(), *report_fields(), *python_names(), *statuses})


if __name__ == "__main__":
    print("\n".join(surface()))
