"""Let `--data calib/*.npz` work when the shell has already expanded it."""

from itertools import islice

import click

from quantcli.cli.help import Command

_SOURCE_FLAGS = ("--data", "--eval-data")
_MODEL_SUFFIXES = (".onnx", ".ort", ".qcal")


class DataCommand(Command):
    """Takes the words that follow a `--data` value as more data, unless they name models."""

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
        flag, models = "", 0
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
