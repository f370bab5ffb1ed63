"""A collective's report, in Chromium."""

import json
from collections import Counter

import networkx as nx
import numpy as np
import pytest

import gcl
import topology
from gclsim_core.units import format_seconds, format_size

STEPPER, LINKS = '[data-kind="stepper"]', '[data-kind="links"]'

# Steps all the way round, noting the replica under each arrow's point as the browser has placed it.
WALK = """(figure, count) => {
  const text = (selector) => figure.querySelector(selector).textContent;
  const centres = [...figure.querySelectorAll("[data-node] rect")]
    .map((node) => node.getBBox()).map((box) => [box.x + box.width / 2, box.y + box.height / 2]);
  const pairOf = (arrow) => {
    const tip = arrow.lastChild.getPointAtLength(0).matrixTransform(arrow.transform.baseVal[0].matrix);
    const gaps = centres.map(([x, y]) => Math.hypot(x - tip.x, y - tip.y));
    return [Number(arrow.dataset.tail), gaps.indexOf(Math.min(...gaps))];
  };
  return JSON.stringify(Array.from({ length: count }, () => {
    const arrows = [...figure.querySelectorAll(".edges > g")];
    const seen = [text(".position"), text(".caption"), text("[aria-current=true]"), arrows.map(pairOf)];
    figure.querySelector(".next").click();
    return seen;
  }));
}"""

SMALLEST_LABEL = """(figure) => Math.min(...[...figure.querySelectorAll(".viewport text")].map((text) => {
  const { a, b } = text.getScreenCTM();
  return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""


@pytest.fixture(scope="module")
def pod128(tmp_path_factory):
    timing = gcl.predict("all_reduce", "64MiB", "pod128")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")  # It needs no Graphviz.
        return timing, gcl.write_report(timing, tmp_path_factory.mktemp("report") / "report.html")


def pairs_of(step):
    return {pair for flow in step.flows for pair in zip(flow.senders, flow.receivers, strict=True)}


def test_each_step_has_its_arrows_its_phase_and_whether_it_repeats(opened, pod128):
    timing, path = pod128
    assert path.stat().st_size < 1e6
    walk = json.loads(opened(path).locator(STEPPER).evaluate(WALK, timing.steps))
    before = None
    for number, (step, seen) in enumerate(zip(timing.timeline(), walk, strict=True), 1):
        position, caption, phase, drawn = seen
        assert position == f"step {number} of {timing.steps}"
        assert caption.startswith(step.time.name) and phase.startswith(step.time.name)
        assert set(map(tuple, drawn)) == pairs_of(step)
        assert ("same pairs as the step before" in caption) == (pairs_of(step) == before)
        before = pairs_of(step)


def test_keys_and_buttons_step_jump_and_pause(opened, pod128):
    timing, path = pod128
    page = opened(path)
    page.locator(STEPPER).scroll_into_view_if_needed()
    starts = np.cumsum([1, *(phase.steps for phase in timing.phases)])

    def step():
        return int(page.text_content(".position").split()[1])

    for key, expected in [("ArrowRight", 2), ("Shift+ArrowRight", starts[1]), ("ArrowLeft", starts[1] - 1)]:
        page.keyboard.press(key)
        assert step() == expected
    page.click(".previous-phase")
    assert step() == 1
    page.click(".previous")
    assert step() == timing.steps
    page.locator(".phases button").nth(2).click()
    assert step() == starts[2]
    page.locator(f"{STEPPER} .choose").press("ArrowRight")  # There it moves the caret.
    assert step() == starts[2]

    page.click(".play")
    page.locator(".position", has_not_text=f"step {starts[2]} of").wait_for()
    page.click(".next")
    paused_at = step()
    page.wait_for_timeout(600)
    assert step() == paused_at and page.text_content(".play") == "Play"


def test_a_typed_ipu_shows_its_gateway_link_and_what_lies_beyond(opened, rows, pod128):
    timing, path = pod128
    system, page = timing.system, opened(path)
    figure = page.locator(LINKS)
    figure.locator(".choose").fill(" ipu100")

    def carried(a, b):
        links = system.links
        mine = (links.source == system.node(a)) & (links.target == system.node(b))
        return format_size(timing.link_bytes[mine].sum())

    own = {row[0].split(",")[0]: row[1:3] for row in rows(figure, "Its links, over the whole run")}
    assert own["gateway 25\ngateway"] == [carried(100, "gateway 25"), carried("gateway 25", 100)]
    assert own["IPU 102\nrail"] == [carried(100, 102), carried(102, 100)] != ["0 B", "0 B"]
    for far, sent, *_ in rows(figure, "Onwards from gateway 25"):
        assert "gw-link" in far and sent == carried("gateway 25", far.splitlines()[0])
    gateway = system.node("gateway 25")
    assert figure.locator(f'.edges > .chosen[data-tail="100"][data-head="{gateway}"]').count() == 1

    figure.get_by_role("button", name="gateway 25").click()
    assert figure.locator("h3").text_content() == "gateway 25"
    figure.locator(".choose").fill("128")
    assert figure.locator(".problem").text_content() == "not one of 0 to 127"


def test_a_clicked_ipu_has_its_arrows_highlighted_and_its_peers_listed(opened, rows, pod128):
    timing, path = pod128
    figure = opened(path).locator(STEPPER)
    figure.locator('[data-node="70"]').click()
    assert figure.locator(".choose").input_value() == "70"
    arrows = figure.locator(".edges > .chosen").evaluate_all("(all) => all.map((one) => one.dataset)")
    mine = {pair for pair in pairs_of(next(timing.timeline())) if 70 in pair}
    assert {(int(arrow["tail"]), int(arrow["head"])) for arrow in arrows} == mine

    chunks = Counter()
    for moves in timing.plan.schedule.expand():
        chunks.update(moves.receiver[(moves.sender == 70) & (moves.receiver != 70)].tolist())
    sent = {f"IPU {peer}": format_size(count * timing.chunk_bytes) for peer, count in chunks.items()}
    assert {peer: out for peer, out, _ in rows(figure, "In all the steps") if out != "-"} == sent


def test_uneven_shards_list_their_own_bytes(opened, rows, tmp_path):
    sizes = [[0, 1024, 2048], [4096, 0, 8192], [512, 256, 0]]
    system = topology.from_networkx(nx.complete_graph(3), bandwidth=1e9)
    timing = gcl.predict("all_to_all_v", sizes, system, method="direct")
    figure = opened(gcl.write_report(timing, tmp_path / "report.html")).locator(STEPPER)
    figure.locator(".choose").fill("1")
    assert [row[1:] for row in rows(figure, "In all the steps")] == [["4 KiB", "1 KiB"], ["8 KiB", "256 B"]]


@pytest.mark.parametrize("width", [1366, 683, 390])
def test_pictures_stay_legible_with_their_controls_and_legend_in_view(opened, pod128, width):
    page = opened(pod128[1], width)
    page.locator(f"{STEPPER} .choose").fill("127")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for figure in page.locator("figure:has(.viewport)").all():
        figure.locator(".zoom-out").evaluate("(button) => { for (let i = 0; i < 9; i++) button.click(); }")
        assert figure.evaluate(SMALLEST_LABEL) > 8.9
        before = figure.locator(".viewport > svg").bounding_box()["width"]
        figure.locator(".zoom-in").click(click_count=3)
        assert figure.locator(".viewport > svg").bounding_box()["width"] > 2 * before
        top, legend = figure.locator(".controls").bounding_box(), figure.locator(".legend").bounding_box()
        assert legend["y"] + legend["height"] - top["y"] <= 740


def test_the_table_names_the_winner_and_what_fastest_chose(opened, rows, pod128):
    table = {size: rest for size, *rest in rows(opened(pod128[1]), "The quickest at each size")}
    race = gcl.compare("all_reduce", "1MiB", "pod128").timings
    fastest = race["fastest"][0]
    least = min(row[0].seconds for name, row in race.items() if name not in ("auto", "fastest"))
    winner, seconds, chosen, chosen_seconds, *_ = table["1 MiB"]
    assert gcl.predict("all_reduce", "1MiB", "pod128", method=winner).seconds == pytest.approx(least)
    assert seconds == format_seconds(least)
    assert (chosen, chosen_seconds) == (fastest.method, format_seconds(fastest.seconds))


def test_what_is_failed_slow_or_late_says_so(opened, rows, tmp_path):
    system = topology.system("pod16").with_failed_link(4, 6).with_slow_link(9, 11, 0.25).with_late(3, "1ms")
    timing = gcl.predict("all_reduce", "1MiB", system)
    page = opened(gcl.write_report(timing, tmp_path / "report.html"))
    assert "IPU 4 and IPU 6 has failed" in page.locator("#alerts li").first.text_content()
    for figure in (STEPPER, LINKS):
        labels = page.locator(f"{figure} .viewport text").all_text_contents()
        assert {"failed", "\N{MULTIPLICATION SIGN}0.25"} <= set(labels)
    listed = {tuple(row[0].splitlines()[::2]) for row in rows(page, "Failed and slowed links")}
    assert {("IPU 6 → IPU 4", "failed"), ("IPU 9 → IPU 11", "at 0.25 times its rate")} < listed
    assert "Rates are mixed: rail from" in page.text_content("#summary")
    shares = rows(page, "Where the time goes")[-1][2:7]
    assert shares[0] == f"{1e-3 / timing.seconds:.0%}"
    assert sum(int(share.rstrip("%")) for share in shares) == pytest.approx(100, abs=2)


def test_the_timeline_has_one_row_for_replicas_that_do_the_same(opened, tmp_path, monkeypatch):
    monkeypatch.setattr("gcl.analysis.traces._MOST_SPANS", 50)  # A trace would show the steps of one replica.
    timing = gcl.predict("all_reduce", "1MiB", topology.system("pod4").with_late(3, "1ms"))
    page = opened(gcl.write_report(timing, tmp_path / "report.html"))
    names = [name for name in page.locator(".track > [title]").all_text_contents() if name]
    assert names == ["3 replicas", "replica 3"]
    assert "late" in page.locator('[data-kind="timeline"] .legend li').all_text_contents()


def test_the_script_rounds_as_the_tables_do(opened, pod128):
    page = opened(pod128[1])
    sizes = [0, 1023, 10_880, 11_136, 1_234_567, 2**40]  # Two of them are ties: 10.625 and 10.875 KiB.
    assert page.evaluate("(sizes) => sizes.map((size) => formatSize(size))", sizes) == [
        *map(format_size, sizes)
    ]


def test_a_cluster_has_gpus_and_no_ipus(opened, tmp_path):
    timing = gcl.predict("all_reduce", "1MiB", topology.cluster("dgx-a100", nodes=2))
    page = opened(gcl.write_report(timing, tmp_path / "report.html"))
    page.locator(f"{LINKS} .choose").fill("9")
    assert page.text_content(f"{STEPPER} h3") == "GPU 9"
    assert "IPU" not in page.inner_text("body")


def test_in_a_crowded_step_a_chosen_device_has_all_its_arrows_and_no_others(opened, rows, tmp_path):
    timing = gcl.predict("all_to_all", "72KiB", topology.cluster("dgx-a100", nodes=9), method="direct")
    figure = opened(gcl.write_report(timing, tmp_path / "report.html")).locator(STEPPER)
    assert "Only the first 4,096 pairs" in figure.locator(".caption").text_content()
    figure.locator(".choose").fill("71")
    assert figure.locator(".edges > g").count() == figure.locator(".edges > .chosen").count() == 2 * 71
    figure.get_by_role("button", name="Show 31 more").first.click()
    assert rows(figure, "In this step") == [[f"GPU {peer}", "1 KiB", "1 KiB"] for peer in range(71)]


def test_markup_in_names_stays_text(opened, tmp_path):
    name = '</script><img src="x"> $data $\\frac$ "'
    system = topology.from_networkx(nx.cycle_graph(["<b>", "</svg>", "&amp;"]), bandwidth=1e9, name=name)
    builder = gcl.ScheduleBuilder("broadcast", 3, 1, name=name)
    builder.next_step(name)
    builder.send(0, 1, 0)
    builder.send(0, 2, 0)
    timing = gcl.predict("broadcast", 1024, system.with_slow_link(0, 1, 0.5), method=builder.build())
    page = opened(gcl.write_report(timing, tmp_path / "report.html"))
    assert name in page.text_content("h1") and page.text_content(f"{STEPPER} .caption").startswith(name)
    page.locator(f"{STEPPER} .choose").fill("<B>")
    assert page.text_content(f"{STEPPER} h3") == "<b>" and "</svg>" in page.text_content(f"{LINKS} .panel")
    assert page.locator("img, b").count() == 0


def test_a_collective_that_sends_nothing_has_a_report_with_no_negative_axis(opened, tmp_path):
    page = opened(gcl.write_report(gcl.predict("all_reduce", 0, replicas=1), tmp_path / "report.html"))
    assert "Nothing is sent." in page.inner_text("body") and page.locator(".next").count() == 0
    labels = page.locator(".viewport text").all_text_contents()
    assert "0 s" in labels and not [text for text in labels if text.startswith(("-", "\N{MINUS SIGN}"))]
