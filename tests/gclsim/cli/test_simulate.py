import csv
import json

import pytest

import gcl
from tests.gclsim.workloads import traces as t

STEP = [t.compute(0, 1000, name="=<b>forward</b>"), t.collective(1, t.ALL_REDUCE, t.MIB, [0])]


@pytest.fixture(autouse=True)
def job(tmp_path):
    t.write(tmp_path, *[STEP] * 4)


def all_reduce(system="pod4", **keywords):
    return gcl.predict("all_reduce", t.MIB, system, **keywords).seconds


def test_the_summary_says_where_the_time_goes(gclsim):
    answer = gclsim("simulate job --json").json
    assert answer["system"] == "pod4"
    assert [answer[key] for key in ("seconds", "compute", "exposed_communication", "idle")] == pytest.approx(
        [1e-3 + all_reduce(), 1e-3, all_reduce(), 0]
    )
    printed = gclsim("simulate job").out
    assert all(words in printed for words in ("exposed communication", "critical path", "Busiest links"))


@pytest.mark.parametrize(
    ("flags", "seconds"),
    [
        ("--system pod16", lambda: 1e-3 + all_reduce("pod16", replicas=4)),
        ("--compute-scale 0.5 --method tree", lambda: 0.5e-3 + all_reduce(method="tree")),
        ("--late 2 3ms", lambda: 4e-3 + all_reduce()),
    ],
)
def test_what_ifs_change_the_time(gclsim, flags, seconds):
    assert gclsim(f"simulate job --json {flags}").json["seconds"] == pytest.approx(seconds())


def test_every_file_is_written(gclsim, tmp_path):
    answer = gclsim("simulate job --json --csv rows.csv --trace t.json --report r.html --chakra out/").json
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert [(row["name"], row["ranks"]) for row in rows] == [
        ("'=<b>forward</b>", "0 1 2 3"),
        ("all_reduce of 1 MiB", "0 1 2 3"),
    ]
    assert float(rows[1]["end"]) == answer["seconds"]
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == 8
    page = (tmp_path / "r.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;forward" in page and "Link loads" in page
    assert gclsim("simulate out --json").json["seconds"] == answer["seconds"]


def test_the_files_may_be_listed_as_a_shell_expands_them(gclsim):
    assert gclsim("simulate job.0.et job.1.et job.2.et ./job.3.et").out == gclsim("simulate job").out != ""


def test_a_cluster_that_is_too_small_is_given_the_nodes_that_it_needs(gclsim, tmp_path):
    t.write(tmp_path, *[STEP] * 12)
    assert gclsim("simulate job --system dgx-a100").err.endswith("dgx-a100 has 8; give --nodes 2\n")
    assert gclsim("simulate job --system dgx-a100 --nodes 2 --json").json["ranks"] == 12


def test_a_single_trace_stands_for_each_device(gclsim, tmp_path):
    (tmp_path / "one.et").write_bytes(t.content(STEP))
    assert gclsim("simulate one.et --system pod64 --json").json["ranks"] == 64
    assert gclsim("simulate one.et --ranks 8 --json").json["ranks"] == 8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("job --system network.yml", "job.4.et is missing, so rank 4 of 8 has no trace"),
        ("job --ranks 2 --system pod4", "has traces for 4 ranks"),
        ("jab", "there is no jab"),
        ("job --chakra job", "--chakra would overwrite job.0.et"),
        ("job --trace job.2.et", "--trace would overwrite job.2.et"),
        ("job --astra-system network.yml", "and --astra-system its system JSON"),
        ("job --system system.json", "--system takes ASTRA-sim's network YAML"),
        ("job --astra-system job.0.et", "job.0.et: not"),
        ("job.0.et network.yml", "network.yml is not one of the traces job.RANK.et"),
        ("job --groups nowhere.json", "nowhere.json: cannot read it"),
        ("job --compute-scale nan", "scale on compute"),
    ],
)
def test_a_fault_is_one_line_and_a_status(gclsim, tmp_path, line, message):
    t.network(tmp_path, ["Ring"], [8])
    status, out, err = gclsim(f"simulate {line}")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
