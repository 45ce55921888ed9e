"""Turn tomllib's complaint into advice. The line itself is never quoted: it may hold a password."""

import re

from etcdward.errors import Problem

# The first pattern that matches the offending line gives the advice.
_ADVICE_BY_LINE = (
    (r"\r(?!$)", "Its lines end in a bare carriage return; save the file with LF or CRLF line ends."),
    (r"\x00", "It holds NUL bytes; save the file as UTF-8."),
    (r"^(<{7}|={7}|>{7})", "Finish the merge that left conflict markers in the file."),
    (r"^\s*```", "Remove the Markdown code fence that was pasted with it."),
    (r"[\u2018\u2019\u201c\u201d]", 'Replace the curly quotes with straight ones (").'),
    (r"[\xa0\u200b\u202f\u3000\ufeff]", "Retype the line: it holds a no-break space or another invisible character."),
    (r"^\s*(---|[\w-]+\s*:)", 'The spec is TOML, not YAML: write key = "value".'),
    (r"=\s*(True|False|TRUE|FALSE|yes|no)\b", "Write true or false, in lower case."),
    (r"\\", "Write a backslash twice, or put the text in single quotes."),
    (r"=\s*[^\s\"'\[{]", 'Text needs quotes, as in address = "10.0.0.1", and each key needs its own line.'),
)


def explain_syntax_error(complaint: str, text: str) -> Problem:
    lines = text.rstrip().split("\n")
    complaint = complaint.replace("at end of document", f"at line {len(lines)}, the end of the file")
    place = re.search(r"at line (\d+),[^(]*$", complaint)
    line = lines[min(int(place[1]), len(lines)) - 1] if place else ""
    if complaint.startswith(("Cannot ", "Duplicate ")):
        advice = "Give each key and each [table] once."
    else:
        advice = next(
            (advice for pattern, advice in _ADVICE_BY_LINE if re.search(pattern, line)),
            'Each line is a [table] or key = "value"; check the quotes and brackets.',
        )
    return Problem("", f"The file is not valid TOML: {complaint}", advice)
