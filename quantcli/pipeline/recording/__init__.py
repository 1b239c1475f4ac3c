"""`quantcli record`: the command, and the hook that it puts into the user's program."""
