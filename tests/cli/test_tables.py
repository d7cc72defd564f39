"""`stoker batch` on tables. The scripted runner answers each row with the text that its cell `say` gives."""

import csv
import json

import pyarrow
import pyarrow.parquet
import pytest

from stoker_cli.batches.table_task import TableTask
from stoker_schemas.config_loader import ConfigError
from tests.support.waiting import until

pytestmark = pytest.mark.slow

SAY = ("--prompt", '{{"text": {say}}}', "--max-new-tokens", "1")
CLEAN = 'id,text\n007,"Grüße, {id}"\n1.50,"two\nlines"\n'
ROWS = [{"id": "007", "text": "Grüße, {id}"}, {"id": "1.50", "text": "two\nlines"}]


def task_of(path, content, prompt="{id}: {text}", **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    task = TableTask(path, prompt=prompt, embed=None, system=None, model=None, options=options)
    task.write_requests(path.with_name("requests"))
    return task


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def read_csv(path, **dialect):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, **dialect))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN),
        ("mark.csv", CLEAN.encode("utf-8-sig")),
        ("semicolons.csv", 'id;text\r\n007;Grüße, {id}\r\n1.50;"two\nlines"\r\n'),
        ("title.csv", "Notes, by id\n\n" + CLEAN),
        ("padded_title.csv", "text,\n,\n" + CLEAN),
        ("empty_rows.csv", CLEAN.replace("\n1.50", "\n\n,\n1.50") + ",\n\n"),
        ("excel.csv", "sep=,\n" + CLEAN),
        ("unicode.tsv", 'id\ttext\n007\tGrüße, {id}\n1.50\t"two\nlines"\n'.encode("utf-16")),
        ("rows.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
    ],
    ids=lambda value: value if "." in str(value)[-6:] else "",
)
def test_a_file_as_people_save_it_gives_the_same_rows_and_no_cell_is_expanded(tmp_path, name, content):
    assert list(task_of(tmp_path / name, content).table.rows()) == ROWS
    requests = map(json.loads, (tmp_path / "requests").read_text().splitlines())
    prompts = [request["body"]["input"]["messages"][0]["content"] for request in requests]
    assert prompts == ["007: Grüße, {id}", "1.50: two\nlines"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "id,txt\n1,a\n", "no column 'text'. Its columns are 'id', 'txt'. Did you mean 'txt'?"),
        ("a.csv", "", "It is empty."),
        ("a.csv", CLEAN.encode("cp1252"), "Save it as CSV UTF-8."),
        ("a.csv", "id,text\n1,a\n2,b,c\n", "Row 3 of"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "double quote"),
        ("a.csv", "id,text,text\n1,a,b\n", "two columns named 'text'"),
        ("a.xlsx", "PK", "workbook"),
        ("a.parquet", CLEAN, "not a whole Parquet file"),
        ("a.jsonl", json.dumps(ROWS), "JSON array"),
        ("a.jsonl", '{"id": 1, "text": "a"}\n{oops', "Line 2 of"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_read_for_sure_is_refused_with_the_cause(tmp_path, name, content, words):
    with pytest.raises(ConfigError) as refusal:
        task_of(tmp_path / name, content)
    assert words in str(refusal.value)


def test_rows_come_back_in_order_with_their_text_and_no_formula(stoker, tmp_path):
    said = ["=1+1", "-3.5", "{id}", "a;b"]
    rows = [[f"00{number}", "@SUM(A1)", json.dumps(text)] for number, text in enumerate(said)]
    file = write_csv(tmp_path / "in.csv", [["id", "output", "say"], *rows])
    stoker("batch", file, *SAY)
    header, *written = read_csv(tmp_path / "in.results.csv")
    assert header == ["id", "output", "say", "output_2", "finish_reason", "error"]
    answers = ["'=1+1", *said[1:]]
    assert written == [[row[0], "'@SUM(A1)", row[2], one, "length", ""] for row, one in zip(rows, answers, strict=True)]
    exact = stoker("batch", file, *SAY, "--exact-cells", "-o", "-")
    assert next(csv.reader(exact.splitlines()[1:])) == [*rows[0], "=1+1", "length", ""]


def test_a_schema_gives_typed_columns_and_parquet_keeps_its_own(stoker, tmp_path):
    schema = {"type": "object", "properties": {"label": {"type": "string"}, "stars": {"type": "integer"}}}
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    said = [json.dumps(text) for text in ('{"label": "007", "stars": 4}', '{"label": "cu')]
    pyarrow.parquet.write_table(pyarrow.table({"n": [1, None], "say": said}), tmp_path / "in.parquet")
    summary = stoker("batch", tmp_path / "in.parquet", *SAY, "--json-schema", tmp_path / "schema.json", status=1)
    assert "1 of the answers" in summary
    assert pyarrow.parquet.read_table(tmp_path / "in.results.parquet").drop(["say", "finish_reason"]).to_pydict() == {
        "n": [1, None],
        "label": ["007", None],
        "stars": [4, None],
        "error": [None, 'The answer was cut off: {"label": "cu'],
    }


def test_failed_rows_run_again_alone_and_warnings_reach_the_summary(stoker, cluster, client, tmp_path):
    held = json.dumps({"after": str(tmp_path / "go")})
    (file := tmp_path / "in.tsv").write_text(f'n\tplan\n1\t{{"then": "warn"}}\n2\t{held}\n')
    command = ("batch", file, "--prompt", "{plan}", "--max-new-tokens", "1")
    first = stoker(*command, "--detach").strip()
    until(lambda: client.batch(first).request_counts.completed)
    summary = stoker(*command, "--cancel", status=1)
    assert all(words in summary for words in ("1 done and 1 failed", "1 had scripted", "1 output tokens", "--retry"))
    (tmp_path / "go").touch()
    stoker(*command, "--retry")
    assert next(client.batches()).request_counts.total == 1
    written = read_csv(tmp_path / "in.results.tsv", delimiter="\t")
    assert [[row[0], *row[2:]] for row in written[1:]] == [[n, "0 ", "length", ""] for n in "12"]

    cluster.sql("UPDATE batches SET retry_of = 'batch_erased' WHERE retry_of = %s", first)
    assert "have been erased. --again" in stoker(*command, status=1)
    assert read_csv(tmp_path / "in.results.tsv", delimiter="\t") == written


def test_a_mistake_in_the_command_is_named_before_anything_runs(stoker, client, tmp_path):
    file, before = write_csv(tmp_path / "in.csv", [["text"], ["a"]]), len(list(client.batches()))
    (tmp_path / "array.jsonl").write_text('[\n  {"url": "/v1/jobs"}\n]')
    (tmp_path / "empty.txt").touch()
    assert "Did you mean" in stoker("batch", file, "--prompt", "{text}", "--set", "temprature=1", status=1)
    assert "--prompt or --embed" in stoker("batch", file, status=2)
    assert "workbook" in stoker("batch", file, "--prompt", "{text}", "-o", tmp_path / "in.xlsx", status=2)
    (link := tmp_path / "link.csv").symlink_to(tmp_path / "missing/out.csv")
    assert "not a folder" in stoker("batch", file, "--prompt", "{text}", "-o", link, status=2)
    assert "cannot be a pipe" in stoker("batch", "/dev/stdin", status=2)
    said = stoker("batch", tmp_path / "array.jsonl", "-o", tmp_path / "out.csv", status=2)
    assert ("JSON array" in said, "as JSONL, not as .csv" in said) == (True, True)
    assert "is empty" in stoker("embed", "--lines", tmp_path / "empty.txt", status=2)
    assert "<bool>" not in stoker("batch", "--help")
    assert len(list(client.batches())) == before
