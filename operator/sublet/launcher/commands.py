"""Parse a user's command to find the programs that it would start, including those behind a shell or a wrapper."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

# A placeholder for a value that only the running shell knows.
UNKNOWN = "$_"

_PYTHON = re.compile(r"python(3[.\d]*t?)?")
_SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh", "ksh"})
# Programs and shell keywords that go on to run one of their arguments.
_WRAPPERS = frozenset(
    {
        *("exec", "env", "time", "timeout", "nice", "nohup", "stdbuf", "numactl", "taskset", "tini", "dumb-init"),
        *("conda", "mamba", "micromamba", "uv", "poetry", "pipenv", "pixi", "pdm", "nsys"),
        *("if", "then", "else", "elif", "while", "until", "do", "{", "!"),
    }
)
_WRAPPER_SUBCOMMANDS = frozenset({"run", "exec", "profile"})
# Wrappers' options whose value names an environment or a package. That name may be "deepspeed", but is no program.
_NAMING_OPTIONS = frozenset(
    {"-n", "--name", "-p", "--prefix", "-e", "--environment", "--with", "--extra", "--group", "--package", "--project"}
)
_OPENS_BLOCK = frozenset({"if", "case", "{", "function"})
_CLOSES_BLOCK = frozenset({"fi", "esac", "}"})
_TESTS = frozenset({"[", "[[", "test"})
_ASSIGNMENT = re.compile(r"\w+=")
_SUBSTITUTION = re.compile(r"\$\(\([^()]*\)\)|\$\(([^()]*)\)|`([^`]*)`")
_SEPARATORS = ";&|()\n"
_COMMENT = re.compile(r"(^|\s)#.*")
_MAX_SCRIPT_BYTES = 64 * 1024
_MAX_DEPTH = 3
_MAX_PREFIX_WORDS = 256


@dataclass(frozen=True)
class Invocation:
    """A program that a command starts."""

    program: str  # A file's name, or the module after `python -m`.
    arguments: Sequence[str]  # Unless `in_shell`, these are the last words of the command itself.
    variables: Mapping[str, str] = field(default_factory=dict)  # The variables that the command sets for it.
    in_shell: bool = False
    conditional: bool = False  # It is inside a branch or a function, so it may never run.
    running: bool = False  # It was read from a running process, so a script may have computed its arguments.


def is_python(program: str) -> bool:
    return _PYTHON.fullmatch(os.path.basename(program)) is not None


def is_shell(program: str) -> bool:
    return os.path.basename(program) in _SHELLS


def python_source(command: Sequence[str]) -> str:
    """Return the command's own text, followed by the start of each Python file that it names."""
    text = " ".join(command)
    return "\n".join([text, *map(read_start, re.findall(r"[^\s'\"]+\.py\b", text))])


def starts(command: Sequence[str], names: Sequence[str]) -> str | None:
    """Return the first of `names` that `command` starts. Each name is a program or a `python -m` module."""
    return next((found.program for found in invocations(command, read_files=True) if found.program in names), None)


def invocations(command: Sequence[str], *, read_files: bool) -> Iterator[Invocation]:
    """Yield every program that `command` would start. With `read_files`, look inside its shell scripts too."""
    return _invocations(Invocation("", command), read_files, depth=0)


def running_program(argv: Sequence[str]) -> Invocation | None:
    """Return the script or module that a Python process with this command line runs."""
    python = Invocation("", argv[1:], in_shell=True, running=True)
    return _python_target(python) if argv and is_python(argv[0]) else None


def interpreter(command: Sequence[str]) -> str | None:
    """Return the Python that runs `command`, if the command or its `#!` line names one."""
    candidates = [command[0], *_shebang(shutil.which(command[0]))]
    return next((shutil.which(word) for word in candidates if is_python(word)), None)


def _invocations(parent: Invocation, read_files: bool, depth: int) -> Iterator[Invocation]:
    """Yield the programs that start when `parent.arguments` are run as a command."""
    words, assigned = parent.arguments, {}
    wrapped = False
    for index, word in enumerate(words[:_MAX_PREFIX_WORDS]):
        previous = words[index - 1] if index else ""
        if _ASSIGNMENT.match(word):
            name, _, value = word.partition("=")
            assigned[name] = value
            continue
        if wrapped and (word.startswith("-") or previous in _NAMING_OPTIONS):
            continue
        name = os.path.basename(word)
        variables = {**parent.variables, **assigned} if assigned else parent.variables
        found = replace(parent, program=name, arguments=words[index + 1 :], variables=variables)
        yield found
        if (is_python(name) or word.startswith("$")) and (target := _python_target(found)):
            yield target
        if name in _SHELLS or name in (".", "source"):
            yield from _in_shell(found, None, read_files, depth)
            return
        if read_files and _is_shell_script(word):
            yield from _in_shell(found, read_start(shutil.which(word)), read_files, depth)
            return
        # This word may still belong to a wrapper, as in `timeout 1h`, `uv run` and `nsys profile --trace cuda`.
        part_of_wrapper = name in _WRAPPER_SUBCOMMANDS or word[:1].isdigit() or word[:1] == "$" or previous[:1] == "-"
        if is_python(name) or not (name in _WRAPPERS or (wrapped and part_of_wrapper)):
            return
        wrapped = True


def _python_target(python: Invocation) -> Invocation | None:
    remaining = iter(python.arguments)
    for argument in remaining:
        if argument in ("-W", "-X"):
            next(remaining, None)
        elif argument == "-c":
            break
        elif module := re.fullmatch(r"-[a-ln-zA-Z]*m(.*)", argument):
            return replace(python, program=module[1] or next(remaining, ""), arguments=list(remaining))
        elif not argument.startswith("-"):
            return replace(python, program=os.path.basename(argument), arguments=list(remaining))
    return None


def _in_shell(shell: Invocation, script: str | None, read_files: bool, depth: int) -> Iterator[Invocation]:
    """Yield the programs that a shell starts. If `script` is None, the shell's arguments say what it runs."""
    if depth >= _MAX_DEPTH:
        return
    arguments = shell.arguments
    if script is None:
        script, arguments = _shell_input(arguments, read_files)
    # The value that one of these variables has at a given line is known only when the script runs.
    assigned = dict.fromkeys(re.findall(r"\b((?:PET|CUDA|MASTER|LOCAL|WORLD)_\w+)=", script), UNKNOWN)
    shell = replace(shell, variables={**shell.variables, **assigned})
    blocks, after_test = 0, False
    for words in filter(None, _split(script)):
        keywords = words[:2] if words[0] in ("then", "else", "do") else words[:1]
        blocks += (keywords[-1] in _OPENS_BLOCK) - (words[0] in _CLOSES_BLOCK)
        line = replace(shell, arguments=words, in_shell=True, conditional=shell.conditional or blocks > 0 or after_test)
        yield from _invocations(line, read_files, depth + 1)
        after_test = words[0] in _TESTS  # For example: [ "$RANK" = 0 ] && COMMAND
    if '"$@"' in script:  # The script is an entrypoint that goes on to run its arguments.
        yield from _invocations(replace(shell, arguments=arguments), read_files, depth + 1)


def _shell_input(arguments: Sequence[str], read_files: bool) -> tuple[str, Sequence[str]]:
    """Return the script that a shell with these arguments runs, and the value of "$@" in it."""
    inline = False
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith(("-", "+")):
            if inline:
                return argument[:_MAX_SCRIPT_BYTES], list(remaining)[1:]
            return read_start(argument) if read_files else "", list(remaining)
        if not argument.startswith("--"):
            inline = inline or "c" in argument
            if argument.endswith("o"):
                next(remaining, None)
    return "", ()


def _split(script: str) -> Iterator[list[str]]:
    text = _COMMENT.sub("", script).replace("\\\n", " ")
    for _ in range(_MAX_DEPTH):
        # Replace `$(command)` with an unknown value, and parse the command as a line of its own.
        inner = ["".join(groups) for groups in _SUBSTITUTION.findall(text)]
        text = "\n".join([_SUBSTITUTION.sub(UNKNOWN, text), *inner])
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError:  # There is an unmatched quote, as in a here-document.
        tokens = re.findall(f"[{_SEPARATORS}]|[^\\s{_SEPARATORS}]+", text)
    words: list[str] = []
    for token in tokens:
        if token and not token.strip(_SEPARATORS):
            yield words
            words = []
        else:
            words.append(token)
    yield words


def _is_shell_script(program: str) -> bool:
    return any(is_shell(word) for word in _shebang(shutil.which(program)))


def _shebang(path: str | None) -> list[str]:
    text = read_start(path)
    return text[2:].partition("\n")[0].split() if text.startswith("#!") else []


def read_start(path: str | None) -> str:
    if path is None or not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            return file.read(_MAX_SCRIPT_BYTES).decode(errors="replace")
    except OSError:
        return ""
