"""What runs on a host before the agent: finding a Python, and becoming root.

sudo can log all that passes through it, and requests hold keys and passwords. So the agent does not talk through sudo.
A process of the login user keeps the SSH session's pipes open as descriptors 3 to 5, and the agent opens them in /proc.
"""

from etcdward.spec.model import Ssh

# Reads one line without buffering, so that what follows it is left for the next reader.
BOOT = "import sys;exec(sys.stdin.buffer.raw.readline())"
# Isolated from the user's environment and site packages, and in UTF-8 whatever the locale.
FLAGS = ("-I", "-S", "-X", "utf8", "-c")
NO_PYTHON = "etcdward: no Python"
# Where a password is at hand, a host says with one of these lines that it wants it, or has no more need of it.
ASKS, IS_ROOT = b"asks for a password", b"is root"
_ATTACHED = "etcdward: attached"
# As the user whose pipes they are, since root in a container may not look into another user's processes.
_ATTACH = (
    'import os,sys;p="/proc/"+sys.argv[1];u=os.stat(p);os.setegid(u.st_gid);os.seteuid(u.st_uid);'
    'f=[os.open("%s/fd/%d"%(p,n+3),n>0) for n in range(3)];os.seteuid(0);os.setegid(0);'
    f'print("{_ATTACHED}",flush=True);[(os.dup2(d,n),os.close(d)) for n,d in enumerate(f)];{BOOT}'
)
# RHEL 8 and SLES 15 have these beside a python3 that is 3.6, or in place of it.
_NEWER = tuple(f"python3.{minor}" for minor in range(14, 8, -1))

# It must run on Python 3.6. A terminal of its own satisfies `requiretty`, and is where sudo asks for a password.
_PRELUDE = """
import os, sys
python = sys.executable
if sys.version_info < (3, 9):
    paths = [folder + name for name in NEWER for folder in ("/usr/bin/", "/usr/local/bin/")]
    python = next((path for path in paths if os.access(path, os.X_OK)), python)
def say(text):
    PASSWORD and os.write(1, b"\\n@etcdward " + text + b"\\n")
if not (ROOT and os.geteuid()):
    say(IS_ROOT)
    python == sys.executable or os.execv(python, [python, *FLAGS, BOOT])
    exec(BOOT)
    sys.exit()
import pty, re, termios
own, (sudo, terminal) = os.getpid(), pty.fork()
if not sudo:
    mode = termios.tcgetattr(0)
    mode[3] &= ~termios.ECHO
    termios.tcsetattr(0, termios.TCSANOW, mode)
    how = ["-p", "password: "] if PASSWORD else ["-n"]
    os.execv("/usr/bin/env", ["env", "sudo", *how, python, *FLAGS, ATTACH, str(own)])
line, attached, asked = b"", False, False
try:
    for chunk in iter(lambda: os.read(terminal, 4096), b""):
        *lines, line = (line + chunk).split(b"\\n")
        for text in lines:
            if ATTACHED in text:
                attached = True
                say(IS_ROOT)
            elif not attached:
                os.write(2, text.strip(b"*\\b\\r ") + b"\\n")
        if PASSWORD and not attached and re.search(b"(?i)password.*: *$", line):
            if not asked:
                say(ASKS)
            answer = b"" if asked else sys.stdin.buffer.raw.readline()
            if not answer:
                # Left to end by itself, sudo would count the unanswered question as another failed login.
                os.kill(sudo, 9)
                say(ASKS)
                break
            line, asked = b"", os.write(terminal, answer)
except OSError:
    pass
"""


def shell_command(python: str, needs_root: bool, with_password: bool) -> list[str]:
    """The script is one line with no quote or backslash in it, which every login shell passes on alike."""
    flags, others = " ".join(FLAGS), " ".join(_NEWER) if python == Ssh().python else ""
    start = f'exec "$python" {flags} "$1"'
    # Where sudo needs neither a terminal nor a password, this spares a second Python.
    quick = "" if with_password else f'[ "$(sudo -n "$python" {flags} "$2" $pid </dev/null 2>/dev/null)" ] || '
    as_root = (
        f'[ "$(id -u)" = 0 ] && {start}; '
        f"root() {{ exec 3<&0 4>&1 5>&2; read pid rest </proc/self/stat; {quick}{start}; }}; "
        # Some SSH servers use sockets, which cannot be opened in /proc.
        'if [ -p /dev/stdin -a -p /dev/stdout -a -p /dev/stderr ]; then root "$@"; else cat | root "$@" 2>&1 | cat; fi'
    )
    script = (
        f'PATH=/usr/bin:/bin:/usr/local/bin:$PATH; for name in "$0" {others}; do '
        'python=$(command -v "$name") && break; '
        f"done || {{ echo {NO_PYTHON} >&2; exit 1; }}; {as_root if needs_root else start}"
    )
    return ["/bin/sh", "-c", script, python, BOOT, _ATTACH]


def prelude(python: str, needs_root: bool, with_password: bool) -> bytes:
    """The first line that a host is sent. It holds no secret."""
    names = {"ROOT": needs_root, "PASSWORD": with_password, "NEWER": _NEWER if python == Ssh().python else ()}
    fixed = {"FLAGS": FLAGS, "BOOT": BOOT, "ATTACH": _ATTACH, "ATTACHED": _ATTACHED.encode()}
    return f"exec({_PRELUDE!a},{ {**names, **fixed, 'ASKS': ASKS, 'IS_ROOT': IS_ROOT}!a})\n".encode()
