"""click's commands, with sections and examples in their help, and shell globs after --data."""

import inspect
from contextlib import redirect_stdout
from io import StringIO
from itertools import islice
from typing import Any

import click

from quantcli.cli.streams import announcing_warnings, write_result

_SHOWS_ALL = "quantcli.shows_all_options"
_SOURCE_FLAGS = ("--data", "--eval-data")
_MODEL_SUFFIXES = (".onnx", ".ort", ".qcal")


class ProgramStatus(int):
    """The exit status of a user's program, which becomes ours."""


class Option(click.Option):
    def __init__(self, *args: Any, section: str, basic: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section
        self.basic = basic  # a first run may need it, so --help shows it


def _show_all_help(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    """For the program itself, that of every command."""
    if not asked or ctx.resilient_parsing:
        return
    ctx.meta[_SHOWS_ALL] = True
    click.echo(ctx.get_help())
    for name, command in getattr(ctx.command, "commands", {}).items():
        click.echo("\n" + click.Context(command, ctx, name).get_help())
    ctx.exit()


class _Documented(click.Command):
    """Its `epilog` holds example command lines."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(
            click.Option(
                ["--help-all"],
                is_flag=True,
                is_eager=True,
                expose_value=False,
                callback=_show_all_help,
                help="Show every option and exit.",
            )
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # click exits with 1 when its help meets a closed pipe, and 1 would mean a missed gate.
        page = StringIO()
        try:
            with redirect_stdout(page):
                return super().parse_args(ctx, args)
        finally:
            write_result(page.getvalue())

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        lines = inspect.cleandoc(self.epilog or "").splitlines()
        with formatter.section("Examples" if len(lines) > 1 else "Example"):
            for line in lines:
                formatter.write(f"  {line}\n")  # unwrapped, so that it can be pasted


class Command(_Documented):
    def invoke(self, ctx: click.Context) -> Any:
        with announcing_warnings():
            return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx) if isinstance(parameter, click.Option) else None
            if record is None:
                continue
            if ctx.meta.get(_SHOWS_ALL):
                sections.setdefault(getattr(parameter, "section", "Output"), []).append(record)
            elif getattr(parameter, "basic", True):
                sections.setdefault("Options", []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=26)


class Program(_Documented, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in order of use, not of the alphabet


class DataCommand(Command):
    """Takes the words after a `--data` value as more data, as when the shell expands a glob."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args if ctx.resilient_parsing else self._spread(args))

    def _spread(self, words: list[str]) -> list[str]:
        takes_value = {
            name
            for parameter in self.params
            if isinstance(parameter, click.Option) and not parameter.is_flag
            for name in parameter.opts
        }
        spread: list[str] = []
        flag = ""
        models = 0
        remaining = iter(words)
        for word in remaining:
            if word == "--":
                return [*spread, word, *remaining]
            if word.startswith("-") and word != "-":
                flag = word.partition("=")[0]
                spread += [word, *islice(remaining, int(word in takes_value))]
            elif flag in _SOURCE_FLAGS and not word.lower().endswith(_MODEL_SUFFIXES):
                spread += [flag, word]
            else:
                spread.append(word)
                models += 1
        # With too few arguments left, one of those words was a model with an unusual name.
        needed = sum(isinstance(parameter, click.Argument) for parameter in self.params)
        return spread if models >= needed else words
