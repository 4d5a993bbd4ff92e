"""Programs run bare and under `exec`, comparing all that they and their callers can observe."""

import os
import random
import signal
import sys
from functools import partial

import pytest

from tests.support.server import RUNMETER, eventually
from tests.support.terminal import Terminal

# In Perl, since Python would change its own signals and environment before it could look at them.
PROBE = r"""
    my @facts = map {
        my $path = "/proc/$$/fd/$_";
        "$_ " . (-e $path ? (stat _)[2] >> 12 : "closed")
    } 0 .. 20;
    push @facts, "at " . (sysseek(STDOUT, 0, 1) // "no place"), "in " . readlink "/proc/$$/cwd";
    push @facts, map "$_=$ENV{$_}", grep !/^(_|RUNMETER_RUN_ID|RUNMETER_PARENT)$/, sort keys %ENV;
    push @facts, grep /^(Umask|SigIgn|SigBlk|Max)/, map { open my $file, "/proc/$$/$_"; <$file> }
        "status", "limits";
    $| = 1;
    print "::runmeter step one\n\0\xff\r\n", <STDIN>;
    print STDERR "a note\n";
    print "no newline";
    open my $report, ">", "report";
    print $report join "\n", @facts;
    exit 3;
"""
PROGRAMS = {
    "probe": ["perl", "-e", PROBE],
    "little": ["seq", "5000"],
    "much": ["seq", "165000"],
    "noisy": ["sh", "-c", "echo a note >&2"],
    "careful": ["perl", "-e", '$SIG{PIPE} = "IGNORE"; 1 while syswrite STDOUT, "y" x 999 . "\n"'],
    "rewinding": ["perl", "-e", 'print "....body\n"; seek STDOUT, 0, 0 or die; print "head"'],
    "missing": ["./nothing"],
}
BLOCK = (
    "perl -MPOSIX -e 'sigprocmask SIG_BLOCK, POSIX::SigSet->new(SIGTERM, SIGPIPE); "
    '$SIG{CHLD} = "IGNORE"; exec @ARGV\''
)
CASES = [
    ("probe", '"$@"'),
    ("probe", '"$@" 2>&1'),
    ("probe", '"$@" >out 2>err </dev/null'),
    ("probe", '{ echo before; "$@"; echo after $?; } >out 2>&1'),
    ("probe", 'echo before >out; "$@" >>out'),
    ("probe", '"$@" >/dev/full 2>/dev/full'),
    ("probe", '"$@" <&- >&- 2>&-'),
    ("probe", '"$@" >&- 3>extra 17</dev/null'),
    ("probe", 'umask 027; ulimit -Sn 99; ulimit -St 500; trap "" PIPE XFSZ INT; nohup "$@"'),
    ("probe", f'{BLOCK} "$@"'),
    ("probe", 'unset LANG LC_ALL LC_CTYPE; "$@"'),
    ("probe", "unset LANG LC_ALL; LC_CTYPE=POSIX ODD=$'\\xff' \"$@\""),
    ("probe", 'unset LANG LC_ALL; LC_CTYPE=C.UTF-8 "$@"'),
    ("little", '"$@" >/dev/full'),
    ("little", '"$@" 1</dev/null'),
    ("little", 'exec 3> >(:); wait $!; "$@" >&3'),
    ("noisy", '"$@" 2>/dev/full'),
    ("much", 'ulimit -f 1000; trap "" XFSZ; "$@" >out'),
    ("much", 'ulimit -c 0 -f 1000; exec 2>/dev/null; "$@" >>out'),
    ("much", 'set -o pipefail; "$@" | head -1'),
    ("much", 'set -o pipefail; trap "" PIPE; "$@" | head -1'),
    ("careful", 'set -o pipefail; "$@" | head -1'),
    ("rewinding", '"$@" >out'),
    ("missing", '"$@" 2>/dev/null'),
]


@pytest.fixture
def prefix(host):
    # The embedded engine blocks this signal in a process that has used it, and children inherit that.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPIPE])
    return [*RUNMETER, "exec", "--job", host.job, "--"]


def observe(host, arrangement, command, **settings):
    done = host.run(["bash", "-c", f"{arrangement}; exit $?", "bash", *command], b"typed\n", **settings)
    seen = {"code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
    for path in host.folder.iterdir():
        if path.is_file():
            seen[path.name] = path.read_bytes().split(b"\n")
            path.unlink()
    return seen


@pytest.mark.parametrize(("program", "arrangement"), CASES)
def test_a_program_fares_the_same(host, prefix, program, arrangement):
    bare = observe(host, arrangement, PROGRAMS[program])

    assert observe(host, arrangement, [*prefix, *PROGRAMS[program]]) == bare
    if program != "careful":  # which may or may not have written something that was lost
        assert host.rows("status") == [("success" if program == "rewinding" else "failure",)]


def test_output_that_is_lost_on_its_way_fails_the_program(host, prefix):
    """The limit comes after the start, as a disk fills up, on a log that is appended to."""
    script = "import os, resource as r; r.prlimit(os.getppid(), r.RLIMIT_FSIZE, (2**26,) * 2); print('lost')"
    with (host.folder / "log").open("ab") as log:
        log.truncate(2**26)
        process = host.start(
            [*prefix, sys.executable, "-c", script], {"EXIT_WAIT": 60}, stderr=log, stdout=log
        )
    assert process.wait(90) == 1
    assert host.rows("status, message") == [
        ("failure", "exit code 1: cannot write the program's output: File too large")
    ]


@pytest.mark.parametrize(
    "target",
    [
        "runmeter._exec.programs.safe_command",
        "runmeter._exec.directives.LineMasker.mask",
        "runmeter._exec.programs.job_name",
        "runmeter_common.settings.Settings.load",
        "runmeter._delivery.spool.Spool.append",
        "runmeter._exec.streams.Streams._attach",
        "runmeter._exec.lines.LineSplitter._deliver",
        "runmeter._exec.directives.error_in",
        "runmeter._recording.runs.Run.end",
        "runmeter._exec.child.subprocess.Popen",
    ],
)
def test_whatever_fails_in_runmeter_the_program_runs(host, target):
    script = f"""
        from unittest.mock import patch
        from runmeter_cli.main import main
        with patch("{target}", side_effect=MemoryError):
            main(["exec", "--", "sh", "-c", "cat; echo oops >&2; exit 3"])
    """
    done = host.run([sys.executable, host.script(script)], b"typed\n")
    own = [line for line in done.stderr.splitlines() if not line.startswith("runmeter: ")]
    assert (done.returncode, done.stdout, own) == (3, b"typed\n", ["oops"])


AT_TERMINAL = {
    "curses": (
        "import curses\ndef wait(screen): screen.addstr('ready'); return screen.getch()\n"
        "print('key', curses.wrapper(wait))",
        b"q",
    ),
    "raw": (
        "import termios, tty\nmodes = termios.tcgetattr(0); tty.setraw(0)\n"
        "os.write(1, b'a\\nb\\r\\nready'); key = os.read(0, 1)\n"
        "termios.tcsetattr(0, termios.TCSADRAIN, modes); os.write(1, key)",
        b"\x03",
    ),
    "pager": ("import tty; tty.setcbreak(2); print('ready'); print(os.read(2, 1))", b"q"),
    "password": ("import getpass; print(len(getpass.getpass('ready')))", b"hunter2\n"),
    "readline": ("import readline; print(input('ready'), os.get_terminal_size())", b"abd\x7fc\n"),
}


@pytest.mark.parametrize(("code", "keys"), AT_TERMINAL.values(), ids=AT_TERMINAL)
def test_a_program_at_a_terminal_fares_the_same(host, prefix, monkeypatch, code, keys):
    monkeypatch.setenv("TERM", "xterm")

    def observe(*command):
        with Terminal(partial(host.start, settings={"EXIT_WAIT": 60}), command) as terminal:
            terminal.expect(b"ready")
            terminal.type(keys)
            return terminal.end()

    program = [sys.executable, "-c", f"import os\n{code}"]
    assert observe(*prefix, *program) == observe(*program)
    assert host.rows("status") == [("success",)]


COUNT_SIGNALS = """
import signal, sys
number = int(sys.argv[1])
signal.pthread_sigmask(signal.SIG_BLOCK, [number])
print("ready", flush=True)
signal.sigwait([number])
print("again" if signal.sigtimedwait([number], 0.3) else "once")
"""


@pytest.mark.parametrize(
    ("number", "send"),
    [
        (signal.SIGINT, lambda terminal, _: terminal.type(b"\x03")),
        (signal.SIGINT, lambda terminal, number: terminal.process.send_signal(number)),
        (signal.SIGTERM, lambda terminal, number: os.killpg(terminal.process.pid, number)),
        (signal.SIGRTMIN, lambda terminal, number: terminal.process.send_signal(number)),
    ],
    ids=["keyboard", "process", "group", "real-time"],
)
def test_a_signal_reaches_the_program_once(host, prefix, number, send):
    with Terminal(host.start, [*prefix, sys.executable, "-c", COUNT_SIGNALS, str(int(number))]) as terminal:
        terminal.expect(b"ready")
        send(terminal, number)
        terminal.expect(b"once")
        assert terminal.end()[0] == 0


def test_killing_runmeter_kills_the_program(host, prefix):
    script = "trap 'echo heard' USR1; echo ready; while :; do sleep 0.02; done 2>&-"
    reader, writer = os.pipe()
    process = host.start([*prefix, "sh", "-c", script], pass_fds=[writer])
    os.close(writer)
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == b"heard\n"
    process.kill()
    with os.fdopen(reader) as held_by_program:
        assert held_by_program.read() == ""


def test_a_signal_ends_the_wait_for_a_silent_server_with_the_programs_code(host, prefix, gate):
    gate.hang()
    process = host.start([*prefix, "sh", "-c", "exit 3"], {"EXIT_WAIT": 600})
    eventually(lambda: any(b"run_end" in path.read_bytes() for path in host.spooled()))
    eventually(lambda: process.terminate() or process.poll(), 3)


def arbitrary_output(chance):
    """Good lines and marks, among lines of any bytes and length."""
    pieces = [b"\0", b"\r", b"\x1b[", b"\xff", b"\xd0", b"::runmeter ", b"token=abc ", b'"', b"%s", b"{"]
    lines = []
    for number in range(300):
        junk = [chance.choice([*pieces, chance.randbytes(9)]) for _ in range(chance.randrange(8))]
        size = chance.choices([0, 70_000, 1_200_000], [200, 4, 1])[0]
        lines += [b"".join(junk) + chance.choice([bytes, chance.randbytes, b"x".__mul__])(size)]
        lines += [f"good {number} é🙂".encode(), b"::runmeter meter seen +1"]
    return b"\n".join(lines)


@pytest.mark.parametrize(("seed", "arrangement"), [*enumerate(['"$@" 2>&1', '"$@" >out 2>&1', '"$@" >&2'])])
def test_any_bytes_pass_through_and_cost_only_their_own_lines(host, prefix, seed, arrangement):
    chance = random.Random(seed)
    data, out = arbitrary_output(chance), host.folder / "out"
    copy = ["dd", "status=none", f"bs={chance.randrange(100, 9000)}"]
    with (host.folder / "in").open("w+b") as source:
        source.write(data)
        source.seek(0)
        process = host.start(["sh", "-c", arrangement, "sh", *prefix, *copy], {"EXIT_WAIT": 60}, stdin=source)
    shown = b"".join(process.communicate(timeout=120))

    assert (process.returncode, (out.read_bytes() if out.exists() else shown) == data) == (0, True)
    assert host.rows("count", "meters") == [(300,)]
    good = host.rows("message", "logs", "AND message LIKE 'good %'")
    assert sorted(good) == sorted((f"good {number} é🙂",) for number in range(300))
