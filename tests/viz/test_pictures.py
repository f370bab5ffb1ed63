import itertools
import re
import shutil
import subprocess
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pygraphviz
import pytest

import gcl
import topology
import viz
from topology.copy_maps import CopyMap

AWKWARD = '=a"b\\" <i>&lt;/../c:d\\'
SYSTEMS = [
    *map(topology.system, ["pod4", "pod16", "pod64", "pod128", "pod256"]),
    *map(topology.system, ["dgx1", "switched-8gpu", "two-tier", "four-plus-six"]),
    topology.pod(3, ipus_per_rack=8, gateways="looped"),
    topology.system("pod64").with_failed_link(4, 6),
    topology.ring(2),
    topology.ring(70),
    topology.cluster("dgx-a100", nodes=3, nics=4),
    topology.cluster(nodes=40, devices_per_node=3),
    topology.torus([3, 4, 3]),
    topology.torus([3, 3], kinds=["full", "switch"]),
    topology.fat_tree(21, radix=4),
    topology.dragonfly(3, 2, 2),
    topology.from_networkx(nx.grid_2d_graph(3, 4), bandwidth=1e9),
    topology.from_networkx(nx.hypercube_graph(4), bandwidth=1e9),
]


def edges_of(path):
    return sorted((int(a), int(b)) for a, b in pygraphviz.AGraph(str(path)).edges())


def laid_out(source):
    return pygraphviz.AGraph(string=source).draw(format="svg", prog="dot")


def texts_in(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_the_clockwise_map_on_pod4_is_graphcores(tmp_path):
    (path,) = gcl.write_graphs(gcl.predict("all_reduce", "1MiB", "pod4", method="clockwise_ring"), tmp_path)
    assert edges_of(path) == [(0, 2), (1, 0), (2, 3), (3, 1)]
    assert pygraphviz.AGraph(str(path)).nodes() == ["0", "1", "2", "3"]
    assert path.name.startswith("all_reduce-reduce_scatter+all_gather-clockwise-")


def test_a_map_that_serves_several_hops_is_named_for_none_of_them(tmp_path):
    timing = gcl.predict("all_gather", "4MiB", "pod64", group="orthogonal:4", method="clockwise_ring")
    (path,) = gcl.write_graphs(timing, tmp_path)
    assert path.name.startswith("all_gather-all_gather-clockwise_hop-")


def test_no_two_methods_share_a_colour():
    plot = viz.Plot("many", [viz.Series(f"m{n}", [1, 2], [n + 1, n + 2], [1, 2]) for n in range(20)])
    lines = re.findall(r"fill: none;[^>]*stroke: (#\w+); stroke-width: 1.5", plot.svg())
    assert len(set(lines)) == 20


@pytest.mark.filterwarnings("error::RuntimeWarning")  # How pygraphviz passes on Graphviz's complaints.
@pytest.mark.parametrize("system", SYSTEMS, ids=lambda system: system.name)
def test_graphviz_lays_out_every_kind_of_picture(system):
    timing = gcl.predict("all_reduce", "1MiB", system)
    for picture in (
        viz.draw_system(system),
        gcl.heat_map(timing),
        viz.draw_copy_map(timing.plan.copy_maps()[-1], system),
    ):
        assert sorted(texts_in(laid_out(picture.gv()))) == sorted(texts_in(picture.svg()))
        for node in picture.nodes:
            for corner in (node.centre - node.size / 2, node.centre + node.size / 2):
                assert 0 <= corner.real <= picture.size.real and 0 <= corner.imag <= picture.size.imag
    for a, b in itertools.combinations(viz.draw_system(system).nodes, 2):
        gap, room = b.centre - a.centre, (a.size + b.size) / 2
        assert abs(gap.real) >= room.real or abs(gap.imag) >= room.imag, f"{a.name} overlaps {b.name}"


def test_an_arrow_between_wide_replicas_on_a_torus_goes_as_one_between_their_first_devices():
    def curve(sender, receiver, width):
        ends = np.array([sender]), np.array([receiver])
        copy_map = CopyMap("copy", "", "", *ends, replicas=16 // width, ipus_per_replica=width)
        return viz.draw_copy_map(copy_map, topology.torus([4, 4])).edges[0].stroke.curve

    for a, b in itertools.permutations(range(8), 2):
        assert curve(a, b, width=2) == curve(2 * a, 2 * b, width=1)


@pytest.mark.parametrize("width", [1, 2, 4, 16])
def test_a_map_holds_its_replicas_and_pairs_and_nothing_else(width):
    timing = gcl.predict("all_reduce", "1MiB", "pod128", ipus_per_replica=width)
    for copy_map in timing.plan.copy_maps():
        graph = pygraphviz.AGraph(string=viz.draw_copy_map(copy_map, timing.system).gv())
        assert graph.nodes() == [str(replica) for replica in range(128 // width)]
        pairs = zip(copy_map.senders, copy_map.receivers, strict=True)
        assert sorted(graph.edges()) == sorted((str(a), str(b)) for a, b in pairs)


def test_relays_groups_and_gw_links_are_told_apart():
    relayed = gcl.predict("all_reduce", "1MiB", "pod64", group="orthogonal:4")
    picture = viz.draw_copy_map(relayed.plan.copy_maps()[0], relayed.system)
    assert all(edge.stroke.dashed for edge in picture.edges)
    assert len({node.fill for node in picture.nodes}) == 16
    assert picture.nodes[0].fill == picture.nodes[16].fill
    assert {"relay (store and forward)", "16 groups of 4"} <= set(texts_in(picture.svg()))

    both = CopyMap("copy", "", "", np.array([0, 0]), np.array([2, 64]), 128)
    near, far = viz.draw_copy_map(both, topology.system("pod128")).edges
    assert near.stroke.colour != far.stroke.colour


def test_a_second_collective_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("GCL_CROSS_REPLICA_COPY_GRAPH_PATH", str(tmp_path / "maps"))
    monkeypatch.setenv("PATH", "")
    gcl.predict("all_reduce", "1MiB", "pod16", method="clockwise_ring")
    first = {path: path.read_text() for path in (tmp_path / "maps").iterdir()}
    gcl.predict("all_reduce", "1MiB", "pod16", method="clockwise_ring", group="consecutive:4")
    assert len(first) == 1 and len(list((tmp_path / "maps").iterdir())) == 2
    assert all(path.read_text() == text for path, text in first.items())


def test_the_heat_map_colours_loaded_links_alone():
    system = topology.system("pod16")
    loads = system.exchange([0, 4], [2, 6], [1000, 100]).link_bytes
    strokes = {(edge.tail, edge.head): edge.stroke for edge in viz.draw_heat_map(system, loads).edges}
    hot, warm = strokes.pop(("0", "2")), strokes.pop(("4", "6"))
    (idle,) = {stroke.colour for stroke in strokes.values()}
    assert len({hot.colour, warm.colour, idle}) == 3 and hot.width > warm.width


@pytest.mark.parametrize("system", [topology.cluster(nodes=2048), topology.torus([32, 32, 16])], ids=repr)
def test_a_large_system_is_shown_by_an_excerpt_that_holds_the_busiest_link(system):
    picture = viz.draw_heat_map(system, system.exchange([9001], [9002], 1000).link_bytes)
    assert picture.size.real < 2500
    assert any(edge.stroke.arrow and edge.tail == "9001" for edge in picture.edges)


def test_awkward_names_stay_text(tmp_path):
    graph = nx.star_graph([AWKWARD[:16], "<b>", "\\N", "a\nb\x00"])
    system = topology.from_networkx(graph, bandwidth=1e9, name=AWKWARD)
    for svg in (viz.draw_system(system).svg(), laid_out(viz.draw_system(system).gv())):
        texts = [text.replace("\N{REVERSE SOLIDUS OPERATOR}", "\\") for text in texts_in(svg)]
        assert {AWKWARD, AWKWARD[:16], "<b>", "\\N"} <= set(texts)
    copy_map = CopyMap(AWKWARD, "../..", AWKWARD * 50, np.array([0]), np.array([1]), 4)
    (path,) = viz.write_copy_maps([copy_map], system, tmp_path)
    assert path.parent == tmp_path and path.stem.replace("-", "_").isidentifier()
    assert edges_of(path) == [(0, 1)]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not installed")
def test_the_dot_program_renders_a_pod256_without_complaint(tmp_path):
    paths = gcl.write_graphs(
        gcl.predict("all_reduce", "1MiB", "pod256", method="clockwise_ring"), tmp_path, "png"
    )
    assert all(path.with_suffix(".png").read_bytes().startswith(b"\x89PNG") for path in paths)
    done = subprocess.run(["dot", "-Tsvg", paths[0]], capture_output=True, text=True, check=True)
    assert done.stdout.count('class="edge"') == 256
    assert not [line for line in done.stderr.splitlines() if line.startswith(("Warning", "Error"))]


def test_without_dot_svg_works_and_png_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    picture = viz.draw_system(topology.system("pod4"))
    with pytest.raises(topology.GclSimError, match="apt install graphviz"):
        picture.save(tmp_path / "pod.png")
    assert list(tmp_path.iterdir()) == []
    assert picture.save(tmp_path / "pod.SVG").read_text() == picture._repr_svg_()


def test_a_system_too_large_to_draw_is_refused():
    with pytest.raises(topology.InputError, match="up to 8,192 devices"):
        viz.draw_system(topology.ring(65_536))


def test_links_of_another_rate_are_marked_and_ties_are_counted():
    graph = nx.cycle_graph(6)
    graph.edges[2, 3]["bandwidth"] = 5e8
    system = topology.from_networkx(graph, bandwidth=1e9)
    loads = system.exchange([0, 4, 2], [1, 5, 3], [1000, 1000, 500]).link_bytes
    picture = viz.draw_heat_map(system, loads)
    assert "slower than usual: link at 500 MB/s" in texts_in(picture.svg())
    assert picture.subtitle.endswith("tied with 2 others")
    ring = gcl.predict("all_reduce", "1MiB", topology.ring(8), method="clockwise_ring")
    assert gcl.explain(ring).bottleneck.ties == 7


def test_the_quickest_method_is_painted_last_and_a_choice_first():
    sizes = [1024, 2048]
    times = {"small": [1, 9], "never": [5, 6], "large": [4, 3]}
    series = [viz.Series(name, sizes, seconds, seconds) for name, seconds in times.items()]
    plot = viz.Plot("race", [*series, viz.Series("fastest", sizes, [1, 3], [1, 3], role="choice")])
    colours = {key.label.split()[0]: key.colours[0] for key in plot.legend()}
    painted = re.findall(r"stroke: (#\w+)", plot.svg(framed=False))
    first = {name: painted.index(colour) for name, colour in colours.items()}
    assert sorted(first, key=first.get) == ["fastest", "never", "small", "large"]
    assert [key.label.split()[0] for key in plot.legend() if "quickest" in key.label] == ["small", "large"]


def test_a_switch_among_meshed_devices_does_not_put_them_in_one_row():
    graph = nx.petersen_graph()
    graph.add_node("switch", kind="switch")
    graph.add_edges_from([(0, "switch"), (7, "switch")])
    nodes = viz.draw_system(topology.from_networkx(graph, bandwidth=1e9)).nodes
    middle = np.mean([node.centre for node in nodes])
    assert np.ptp([abs(node.centre - middle) for node in nodes]) < 1


def test_the_label_of_a_failed_link_that_sags_is_not_among_the_nodes_above_it():
    picture = viz.draw_system(topology.system("pod64").with_failed_link(1, 63))
    texts = ElementTree.fromstring(picture.svg()).iter("{http://www.w3.org/2000/svg}text")
    label = min(float(text.get("y")) for text in texts if text.text == "failed")
    assert label > max(node.centre.imag for node in picture.nodes) + 40
