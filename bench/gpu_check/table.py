"""The Markdown table and the verdict. `parts` maps each part's name to its results, or to None if it has not run."""

from bench.gpu_check.results import Row

_VERDICTS = {True: "pass", False: "**FAIL**", None: "not judged"}
_LONGEST_CELL = 400


def all_passed(parts):
    return not any(row.passed is False for rows in _rows(parts).values() for row in rows)


def render(parts):
    saved = {name: results for name, results in parts.items() if results}
    lines = [_machine(parts) or "No part has run.", ""]
    lines.append("| Part | Check | Figure | Target | Result |")
    lines.append("|---|---|---|---|---|")
    failures = []
    for name, rows in _rows(parts).items():
        for row in rows:
            cells = [name, row.check, row.figure, row.target, _VERDICTS[row.passed]]
            lines.append(f"| {' | '.join(map(_cell, cells))} |")
        if name in saved and any(row.passed is False for row in rows):
            failures.append(f"- Part {name} failed. Its logs are in {saved[name].folder}")
    if runs := [_run(name, results) for name, results in saved.items() if results.seconds is not None]:
        lines += ["", f"Parts: {', '.join(runs)}."]
    if failures:
        lines += ["", *failures]
    return "\n".join(lines)


def _machine(parts):
    return next((results.machine for results in parts.values() if results), None)


def _rows(parts):
    """Each part's own rows, and a failed one for whatever else keeps it from counting."""
    return {name: _rows_of(results, _machine(parts)) for name, results in parts.items()}


def _rows_of(results, machine):
    if results is None:
        return [Row("Has run", "No results are saved", "", passed=False)]
    rows = list(results.rows)
    if results.seconds is None:
        rows.append(Row("Runs to its end", "It was interrupted", "", passed=False))
    elif not rows:
        rows.append(Row("Checks something", "It saved no row", "", passed=False))
    if results.machine != machine:
        rows.append(Row("Ran on the machine above", results.machine, "", passed=False))
    return rows


def _run(name, results):
    return f"{name} {results.seconds:.0f} s on {results.date}"


def _cell(text):
    text = " ".join(text.split())
    if len(text) > _LONGEST_CELL:
        text = f"{text[:_LONGEST_CELL]}..."
    return text.replace("|", "\\|")
