"""`quantcli completion`."""

import click

from quantcli.cli.help import Command
from quantcli.cli.streams import write_result


@click.command(
    cls=Command,
    short_help="Print a shell's completion script.",
    epilog="""
        eval "$(quantcli completion bash)"
        quantcli completion fish > ~/.config/fish/completions/quantcli.fish
    """,
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete quantcli's commands, flags and values."""
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    script = kind(context.find_root().command, {}, "quantcli", "_QUANTCLI_COMPLETE").source()
    write_result(script + "\n")
