"""A job's default name: that of the script that a command runs, whatever starts it."""

import re
import shlex
from collections.abc import Sequence
from itertools import product
from pathlib import PurePath
from typing import NamedTuple


class _Starter(NamedTuple):
    """How a program that runs another takes its arguments. Each text is a list of words."""

    valued: str = ""  # options whose value is the next word
    naming: str = ""  # options whose value is the script
    inline: str = ""  # options whose value is code, so that there is no script
    verbs: str = ""  # subcommands, which come before the script
    operands: int = 0  # how many other words come before it
    needs_verb: bool = False


_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh", "fish", "csh", "tcsh")
_POWERSHELLS = ("pwsh", "powershell")
_NODE = _Starter(
    "-r --require --import --loader -C --conditions --env-file --config -c", "", "-e --eval -p --print", "run"
)
_PYTHON = _Starter("-W -X --check-hash-based-pycs", "-m", "-c")
_UV = (
    "--with --with-requirements -p --python --project --directory --package --extra --group --env-file --from"
)
_CONDA = _Starter("-n --name -p --prefix -r --root-prefix --cwd", verbs="run", needs_verb=True)
_RUNS = _Starter("-C --directory -P --project -e --environment", verbs="run exec", needs_verb=True)
_STARTERS = {
    **dict.fromkeys(_SHELLS, _Starter("-o +o -O +O --rcfile --init-file", "", "-s")),
    **dict.fromkeys(("python", "pythonw", "pypy", "py", "ipython"), _PYTHON),
    **dict.fromkeys(("node", "nodejs", "deno", "bun", "tsx", "ts-node"), _NODE),
    **dict.fromkeys(("conda", "mamba", "micromamba"), _CONDA),
    **dict.fromkeys(("poetry", "pipenv", "pdm", "hatch", "pixi", "pipx", "bundle", "pyenv", "rbenv"), _RUNS),
    **dict.fromkeys(("npm", "pnpm", "yarn"), _RUNS._replace(valued="--prefix -C --dir --cwd -w --filter")),
    **dict.fromkeys(
        _POWERSHELLS,
        _Starter("-executionpolicy -ep -workingdirectory -wd -windowstyle", "-file -f", "-encodedcommand -e"),
    ),
    **dict.fromkeys(("nohup", "setsid", "busybox", "chronic", "unbuffer", "exec", "command"), _Starter()),
    **dict.fromkeys(("dotnet", "groovy", "scala", "tclsh", "elixir"), _Starter("-cp", "", "-e")),
    "rscript": _Starter("", "--file", "-e"),
    "r": _Starter("-d -g --encoding", "-f --file", "-e --args", "CMD BATCH"),
    "ruby": _Starter("-I -r -C -E", "", "-e"),
    "perl": _Starter("-I", "", "-e -E"),
    "php": _Starter("-d -c -z", "-f --file", "-r"),
    "lua": _Starter("-l", "", "-e"),
    "julia": _Starter("-t --threads -p --procs -J --sysimage -L --load -C", "-m --module", "-e -E --eval"),
    "java": _Starter(
        "-cp -classpath --class-path -p --module-path --add-modules --add-opens --add-exports --source",
        "-jar -m --module",
    ),
    "go": _Starter("-tags -ldflags -C", verbs="run", needs_verb=True),
    "uv": _Starter(_UV, "-m --module", verbs="tool run", needs_verb=True),
    "uvx": _Starter(_UV),
    "npx": _Starter("-p --package", "", "-c"),
    "env": _Starter("-u --unset -C --chdir"),
    "nice": _Starter("-n --adjustment"),
    "ionice": _Starter("-c --class -n --classdata"),
    "stdbuf": _Starter("-i -o -e"),
    "time": _Starter("-f --format -o --output"),
    "sudo": _Starter("-u --user -g --group -D --chdir -p --prompt"),
    "xvfb-run": _Starter("-n -s -e -f"),
    "timeout": _Starter("-s --signal -k --kill-after", operands=1),
    "flock": _Starter("-w --timeout -E --conflict-exit-code", operands=1),
    "taskset": _Starter(operands=1),
    "chrt": _Starter(operands=1),
}
# What a line of shell does on the way to its work, and which would name unrelated jobs alike.
_PRELIMINARY = re.compile(
    r"\.|:|\[+|cat|cd|date|echo|eval|exit|export|false|kill|mkdir|printf|read|rm|set|sleep|source|test|touch"
    r"|trap|true|ulimit|umask|unset|wait|case|do|done|elif|else|esac|fi|for|if|then|until|while"
)
_TAKING_A_LINE = {("env", "-S"), ("flock", "--command"), *product(_POWERSHELLS, ("-c", "-command"))}
_ASSIGNMENT = re.compile(r"\w+=")
_PLAIN_NAME = re.compile(r"(?!\d+$)\w[\w.+-]*")
_VERSION = re.compile(r"[\d.]*(?:\.exe)?$")


def job_name(command: Sequence[str]) -> str:
    name = PurePath(command[0]).name
    return _started_by(_VERSION.sub("", name.lower(), count=1), list(command[1:])) or name


def _started_by(program: str, words: list[str]) -> str | None:
    if not (starter := _STARTERS.get(program)):
        return None
    operands, may_start = starter.operands, not starter.needs_verb
    while words:
        word = words.pop(0)
        option, equals, value = (word.lower() if program in _POWERSHELLS else word).partition("=")
        # Single letters may be run together, as in `-euo pipefail`, and only the last takes a value.
        spellings = {option}
        if program in (*_SHELLS, "python", "perl", "ruby") and re.fullmatch(r"-[a-zA-Z]{2,5}", word):
            spellings = {f"-{word[-1]}"} if word[1] not in "IMWXmr" else spellings
        if program in (*_SHELLS, "flock") and re.fullmatch(r"-[a-z]*c[a-z]*", word):
            return _in_shell_line(next((line for line in words if not line.startswith("-")), ""))
        if (program, option) in _TAKING_A_LINE:
            return _in_shell_line(" ".join(words))
        if word == "-" or spellings & set(starter.inline.split()):
            return None
        if spellings & set(starter.naming.split()):
            return PurePath(value if equals else "".join(words[:1])).name
        if starter is _PYTHON and word.startswith("-m"):
            return word[2:]
        if spellings & set(starter.valued.split()):
            del words[: 0 if equals else 1]
        elif word in starter.verbs.split():
            may_start = True
        elif word.startswith(("-", "+", "@")) or _ASSIGNMENT.match(word):
            continue
        elif operands:
            operands -= 1
        else:
            return job_name([word, *words]) if may_start else None
    return None


def _in_shell_line(line: str) -> str | None:
    """The first script that it runs or, failing that, the first program that is no preliminary."""
    lexer = shlex.shlex(line.replace("\\\n", " "), posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split = " \t", True
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if not word.strip(";&|()\n"):
                commands.append([])
            elif commands[-1] or not _ASSIGNMENT.match(word):
                commands[-1].append(word)
    except ValueError:  # a quotation is not closed
        return None
    names = [name for words in commands if words and _PLAIN_NAME.fullmatch(name := job_name(words))]
    names = [name for name in names if not _PRELIMINARY.fullmatch(name)]
    return next((name for name in names if "." in name), names[0] if names else None)
