import re

import pytest

import gcl
import topology
from gcl.calibration.identify import Hints
from gcl.calibration.logs import read_logs
from gclsim_core.errors import InputError
from tests.gcl.calibration.nccl_logs import SIZES, TESTS, json_log, text_log, two_lines

CLEAN = text_log()
ROWS_ALONE = re.compile("(?m)^#.*\n")


@pytest.fixture
def read(saved):
    return lambda text, name="job.log", **hints: read_logs([saved(text, name)], Hints(**hints))


def runs_of(read_back):
    return [
        (each.run.collective, each.run.ranks, each.run.per_node, each.run.groups) for each in read_back[0]
    ]


def test_the_times_are_those_printed(read):
    (measurement,), notes = read(CLEAN)
    assert (measurement.sizes, notes) == (tuple(SIZES), [])
    assert measurement.seconds == pytest.approx(list(map(two_lines, SIZES)), rel=1e-3)


@pytest.mark.parametrize(("nodes", "per_node"), [(2, 1), (3, 4)])
@pytest.mark.parametrize("test", TESTS)
def test_every_collective_is_known_by_its_columns_and_in_json(read, test, nodes, per_node):
    text = text_log(test=test, nodes=nodes, per_node=per_node, named=test in ("gather", "scatter"))
    assert runs_of(read(text)) == [(test.replace("alltoall", "all_to_all"), nodes * per_node, per_node, 1)]
    assert read(json_log(test, nodes, per_node)) == read(text)


def test_several_tests_and_sizes_of_job_in_one_file(read):
    text = CLEAN + text_log(test="all_gather") + text_log(nodes=1) + text_log(nodes=1, per_node=1)
    assert runs_of(read(text)) == [("all_reduce", 8, 4, 1), ("all_gather", 8, 4, 1), ("all_reduce", 4, 4, 1)]
    assert "a table was left out, because it shows no traffic" in read(text)[1][0]
    assert runs_of(read(json_log() + "\n" + json_log("all_gather"))) == runs_of(read(text))[:2]


@pytest.mark.parametrize(("groups", "ranks", "per_node"), [(4, 3, 1), (2, 6, 2)])
def test_a_split_log_is_of_groups_side_by_side(read, groups, ranks, per_node):
    assert runs_of(read(text_log(nodes=3, groups=groups))) == [("all_reduce", ranks, per_node, groups)]


def test_look_alike_tests_are_told_apart_by_a_title_a_file_name_or_the_user(read):
    unchecked = re.sub(r"      0(?=\s)", "    N/A", text_log(test="all_gather"))
    with pytest.raises(InputError, match="all-gather or all-to-all; say which, as in --collective"):
        read(unchecked)
    for found in (
        read("+ mpirun ./build/alltoall_perf -b 8\n" + unchecked),
        read(unchecked, "alltoall-2x4.txt"),
        read(unchecked, collective="all_to_all"),
    ):
        assert runs_of(found) == [("all_to_all", 8, 4, 1)]


def test_ranks_that_the_columns_cannot_settle_are_asked_for(read):
    text = ROWS_ALONE.sub("", text_log(lambda size: 2e-4 + size / 14e9, nodes=540))
    with pytest.raises(InputError, match="give the number with --replicas"):
        read(text)
    with pytest.raises(InputError, match="and not --replicas 16"):
        read(text, replicas=16)
    assert runs_of(read(text, replicas=2160, devices_per_node=4)) == [("all_reduce", 2160, 4, 1)]


def test_a_log_with_no_nodes_says_what_was_assumed(read):
    found = read(ROWS_ALONE.sub("", CLEAN))
    assert runs_of(found) == [("all_reduce", 8, 1, 1)] and "--devices-per-node" in found[1][0]


@pytest.mark.parametrize(
    "text",
    [CLEAN.replace("0 OK", "4 FAILED"), json_log().replace('"count": 0, "okay"', '"count": 4, "okay"')],
    ids=["text", "json"],
)
def test_a_run_that_failed_validation_is_named(read, text):
    assert "job.log: its all-reduce FAILED validation" in read(text)[1][0]


def test_logs_of_different_gpus_are_named(saved):
    logs = [saved(CLEAN.replace("GPU", f"NVIDIA {gpu}"), f"{gpu}.log") for gpu in ("A100", "H100")]
    (note,) = read_logs(logs, Hints())[1]
    assert "different GPUs (A100 in A100.log, H100 in H100.log)" in note
    assert not read_logs(logs[:1] * 2, Hints())[1]


def test_nodes_smaller_than_a_log_lists_are_noted(read):
    found = read(CLEAN, devices_per_node=2)
    assert runs_of(found) == [("all_reduce", 8, 2, 1)] and "lists 4 ranks on one host" in found[1][0]
    assert not read(CLEAN, devices_per_node=8)[1]


def test_older_logs_leave_out_the_operator_or_the_root(read):
    for test, gone in [("broadcast", "none"), ("all_gather", "none      -1")]:
        text = text_log(test=test)
        assert read(text.replace(gone, "").replace("Group  0 ", "")) == read(text)


def test_bandwidths_of_four_figures_have_one_decimal(read):
    text = re.sub(r"(\d{4}\.\d)\d", r"\1", text_log(lambda size: 14e-6 + size / 970e9))
    assert runs_of(read(text)) == [("all_reduce", 8, 4, 1)]


def test_a_long_sweep_is_thinned_but_keeps_its_ends(read):
    (measurement,), _ = read(text_log(sizes=range(32768, 2**28, 32768)))
    assert len(measurement.sizes) <= 64 and measurement.run.sizes == (32768, 2**28 - 32768)


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "all_to_all", "scatter", "reduce"])
def test_our_own_sweep_shows_its_collective_and_its_nodes(read, collective):
    swept = gcl.sweep(collective, ["1KiB", "64MiB"], topology.cluster(nodes=2, devices_per_node=4))
    assert runs_of(read(str(swept))) == [(collective, 8, 4, 1)]


CHATTER = "node:7:7 [0] NCCL INFO comm 0x55 rank 0 nranks 8 - Init COMPLETE 12 34 total 0.52"
CHANGES = {
    "task prefix": lambda text: re.sub("(?m)^", " 0: ", text),
    "mpirun prefix": lambda text: re.sub("(?m)^", "[1,0]<stdout>:", text),
    "time stamps": lambda text: re.sub("(?m)^", "2025-03-01 12:00:07.25 ", text),
    "windows": lambda text: "\N{BYTE ORDER MARK}" + text.replace("\n", "\r\n"),
    "colour codes": lambda text: re.sub(r"\S+", "\x1b[1;32m\\g<0>\x1b[0m\x1b[K", text),
    "comment marks lost": lambda text: text.replace("#", ""),
    "device list cut short": lambda text: re.sub("#  Rank  [5-7].*\n", "", text),
    "not checked": lambda text: text.replace("      0", "    N/A"),
    "no root column": lambda text: text.replace("      -1", "").replace("      0", "  2e-07"),
    "extra columns": lambda text: text.replace("      0\n", "      0  3.20  2025-03-01 12:00:07\n"),
    "messages between rows": lambda text: text.replace("\n", f"\n{CHATTER}\n\n"),
    "messages inside rows": lambda text: text.replace(" -1 ", f" -1{CHATTER}\n"),
    "upper case": str.upper,
    "markdown": lambda text: re.sub(" +", " | ", text),
    "run twice": lambda text: text * 2,
    "after a job that died": lambda text: text[: text.index("-1") + 2] + "\n" + text,
    "a row cut off": lambda text: text + "  2147483648  536870912   float     sum      -1  187",
}


@pytest.mark.parametrize("change", CHANGES)
def test_logs_as_people_save_them(read, change):
    assert read(CHANGES[change](CLEAN)) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "not an nccl-tests log"),
        ("size,time\n8,18.7\n16,18.9\n", "not an nccl-tests log"),
        (CLEAN.encode("utf-16-le").decode(), "compressed.* UTF-16"),
        (json_log()[:900], "cut short or damaged"),
        ("```json\n" + json_log(), "JSON after other text"),
        ('{"version": 1}', "missing required field 'results'"),
        (text_log(sizes=SIZES[-4:]), "too few rows: it has 4"),
        (text_log(sizes=SIZES[:11]), "hardly grow up to 8 KiB"),
        (text_log(nodes=1, per_node=1), "no traffic between ranks"),
        (CLEAN.replace("sum", "none"), "fit none of nccl-tests' collectives"),
        ("# Collective test starting: hypercube_perf\n" + CLEAN, "hypercube_perf is not modelled"),
        (re.sub(r"-1 +(\d+)\.", lambda time: f"-1 0.{time[1]:0>5}", CLEAN), "do not agree with its algbw"),
    ],
    ids=lambda value: value[:20].replace("\0", ""),
)
def test_logs_that_cannot_be_fitted(saved, text, reason):
    with pytest.raises(InputError, match=f"job.log: .*{reason}"):
        gcl.calibrate(saved(text))


def test_a_missing_log(tmp_path):
    with pytest.raises(InputError, match="cannot read it"):
        gcl.calibrate(tmp_path / "absent.log")
