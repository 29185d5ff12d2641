"""The command line in zsh (the default shell of macOS), on other consoles, and under signals."""

import io
import re
import shutil
import signal
import subprocess
import sys
import weakref
from importlib import import_module
from pathlib import Path

import pytest
from fixtures.records import build_records, write_records

from ssgp_bench.cli import entry_point

REPOSITORY = Path(__file__).parents[2]
# A command starts a line or a code span. In help, two spaces separate it from its description.
COMMAND_PATTERN = re.compile(r"(?:^ *(?:\$ |Example: )?|`)((?:ssgp-bench|pip|make) (?:(?!  )[^`\n])+)", re.MULTILINE)


def list_documented_commands():
    texts = [path.read_text() for path in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")]]
    texts += [import_module(f"ssgp_bench.cli.{verb}_command").HELP for verb in ("benchmark", *entry_point.VERBS)]
    commands = {command for text in texts for command in COMMAND_PATTERN.findall(text.replace("\\\n", " "))}
    return sorted(command for command in commands if not re.search(r"<\w|\.\.\.|…", command))  # not a synopsis


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_documented_commands_expand_in_zsh(tmp_path):
    commands = list_documented_commands()
    assert len(commands) > 30
    # `:` only expands its arguments. No program is on the path, and a restricted shell redirects to no file.
    script = 'setopt restricted; for command in "$@"; do (eval ": $command") 2>&- || print -r -- "$command"; done'
    arguments = [shutil.which("zsh"), "-fc", script, "zsh", *(re.split(" [|>&]", command)[0] for command in commands)]
    result = subprocess.run(arguments, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()) == (0, [])


def test_comment_passed_by_an_interactive_zsh_is_ignored(bare_cli_runner):
    assert bare_cli_runner.run("model=toy", "dry_run=true", "#", "what", "would", "run").code == 0


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_status_prints_on_a_console_that_is_not_utf_8(bare_cli_runner, monkeypatch, encoding):
    write_records(build_records({"модель": ["failed"]}), bare_cli_runner.outputs)
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    assert bare_cli_runner.run("status").code == 0
    assert b"1 failed" in stream.buffer.getvalue()


def test_interrupt_inside_a_weakref_callback_still_stops_the_command(bare_cli_runner, monkeypatch):
    def run_until_interrupted(argv):
        reference = weakref.ref(set(), lambda _: signal.raise_signal(signal.SIGINT))
        bare_cli_runner.wait_until(reference)

    monkeypatch.setattr("ssgp_bench.cli.status_command.main", run_until_interrupted)
    result = bare_cli_runner.run("status")
    assert (result.code, result.err) == (130, "ssgp-bench: interrupted\n")
