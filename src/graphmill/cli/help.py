"""Writes a command's help: what it does, an example, and then its commands or flags."""

import shutil
import textwrap

from cyclopts import App, Argument

from graphmill.cli.examples import TOPICS, Topic

ASKING = {"--help", "-h", "--help-all"}
INDENT = 22


def _entry(name: str, text: str) -> str:
    width, margin = min(shutil.get_terminal_size((100, 0)).columns, 120), " " * INDENT
    lines = textwrap.wrap(text, max(30, width - INDENT), break_on_hyphens=False) or [""]
    head = f"  {name} ".ljust(INDENT) if len(name) < INDENT - 2 else f"  {name}\n{margin}"
    return (head + f"\n{margin}".join(lines)).rstrip()


def _described(argument: Argument) -> str:
    default, text = argument.field_info.default, argument.parameter.help or ""
    names = [each for each in argument.names if not each.startswith(("--empty-", "--no-"))]
    if argument.is_flag() and default is not False:
        names = list(argument.names)
    if choices := argument.get_choices():
        text += f" One of {', '.join(choices)}."
    if argument.is_flag() and default is True:
        text += " Default: on."
    elif not any(default is each for each in (None, False, argument.field_info.empty)):
        text += f" Default: {default}."
    return _entry(", ".join(names or argument.names), text.strip())


def _group_of(argument: Argument) -> str:
    title = argument.parameter.group[0].name  # type: ignore[index]
    return "Flags" if title == "Parameters" else str(title)


def help_text(app: App, words: list[str]) -> str:
    """Return the help of the command that `words` begin with."""
    chain, apps, _ = app.parse_commands([each for each in words if each not in ASKING])
    command, name = apps[-1], " ".join(("graphmill", *chain))
    topic = TOPICS.get(" ".join(chain), Topic(name))
    parts = [
        command.help.partition("\n")[0],
        "Example:\n" + textwrap.indent(topic.examples.rstrip(), "  "),
    ]
    if not command.default_command:
        names = [each for each in command if not each.startswith("-")]
        entries = [_entry(each, command[each].help.partition("\n")[0]) for each in names]
        closing = (
            f"`{name} COMMAND --help` describes one. `graphmill samples` copies the examples' data."
        )
        return "\n\n".join([*parts, "\n".join(["Commands:", *entries]), closing])
    every = [x for x in command.assemble_argument_collection(parse_docstring=True) if x.show]
    if topic.flags and "--help-all" not in words:
        by_name = {each.name: each for each in every}
        usual = [f"--{each}" for each in (*topic.flags.split(), "store", "json")]
        shown = [each for each in every if not each.name.startswith("-")]
        shown += [by_name[each] for each in usual if each in by_name]
        parts.append("\n".join(["Arguments and flags:", *map(_described, shown)]))
        if hidden := len(every) - len(shown):
            parts.append(f"`{name} --help-all` has {hidden} more flags.")
    else:
        for title in dict.fromkeys(map(_group_of, every)):
            entries = [_described(each) for each in every if _group_of(each) == title]
            parts.append("\n".join([f"{title}:", *entries]))
    return "\n\n".join(parts)


def asks_for_help(app: App, words: list[str]) -> bool:
    """Return whether the words have a flag for help, or name only a group of commands."""
    _, apps, rest = app.parse_commands(words)
    return bool(ASKING & {*words}) or not (rest or apps[-1].default_command or "--version" in words)
