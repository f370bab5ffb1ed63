// The heat map, and the panel that lists the links of the chosen node with what they carry.

const BUSIEST_LISTED = 8;

function showLinkLoads(figure, chooser) {
  const { network } = chooser;
  const panel = figure.querySelector(".panel");
  panel.hidden = false;
  figure.querySelector(".controls").append(chooser.control());
  const viewer = new Viewer(figure);
  viewer.onNodeClick((node) => chooser.toggle(node));

  const update = () => {
    const { node } = chooser;
    if (node === null) {
      viewer.highlight(null);
      panel.replaceChildren(...notableLinks(chooser));
      return;
    }
    const own = network.connections(node);
    const ends = [...own, ...network.onwardConnections(node)];
    const lines = new Set(ends.flatMap((each) => [`${each.node} ${each.other}`, `${each.other} ${each.node}`]));
    const peers = own.map(({ other }) => other);
    viewer.highlight(node, peers, (tail, head) => lines.has(`${tail} ${head}`));
    viewer.reveal(node);
    panel.replaceChildren(element("h3", {}, network.names[node]), ...linkTables(chooser, node));
    if (!viewer.nodeNumbered(node)) panel.append(element("p", {}, "It is outside the part that is drawn."));
  };
  chooser.onChange(update);
  update();
  const [busiest] = network.busiestLinks();
  if (busiest) viewer.reveal(Math.min(busiest.source, busiest.target));
}

// What the panel says before anything is chosen.
function notableLinks(chooser) {
  const { links, word } = chooser.network;
  const row = (link) => [
    [chooser.link(link.source), " → ", chooser.link(link.target), ...aboutLinks([link])],
    formatSize(link.bytes),
    formatShare(link.busy),
  ];
  const changed = links.filter((link) => link.isChanged);
  const busiest = chooser.network.busiestLinks();
  const columns = ["link", "carries", "busy"];
  return [
    element("p", {}, `Click any ${word}, or type its number, to see its links.`),
    ...titledTable("Failed and slowed links", columns, changed.map(row)),
    ...(changed.length ? [] : [element("p", {}, "No link has failed or been slowed.")]),
    ...titledTable("The busiest links", columns, busiest.slice(0, BUSIEST_LISTED).map(row)),
  ];
}

// A node's links and those beyond its gateway or switches, over the whole run.
function linkTables(chooser, node) {
  const { network } = chooser;
  const carried = (links) => (links.length ? formatSize(links.reduce((sum, link) => sum + link.bytes, 0)) : "-");
  const row = ({ other, out, back }) => [
    [chooser.link(other), ...aboutLinks(out.length ? out : back, back)],
    carried(out),
    carried(back),
    formatShare(Math.max(...[...out, ...back].map((link) => link.busy))),
  ];
  const columns = ["to", "out", "in", "busy"];
  const parts = titledTable("Its links, over the whole run", columns, network.connections(node).map(row));
  const onward = network.onwardConnections(node);
  for (const hub of new Set(onward.map((each) => each.node))) {
    const rows = onward.filter((each) => each.node === hub).map(row);
    parts.push(...titledTable(`Onwards from ${network.names[hub]}`, columns, rows));
  }
  if (!network.isWhole) {
    parts.push(element("p", {}, "This system is so large that only the drawn part's links are listed."));
  }
  return parts;
}

// The kind and the rate of some parallel links, and anything unusual about them or the links back.
function aboutLinks(links, back = []) {
  const rates = links.map((link) => formatRate(link.rate));
  const rate = rates.length > 1 && new Set(rates).size === 1 ? `${rates.length} × ${rates[0]}` : rates.join(" + ");
  const states = new Set([...links, ...back].map((link) => link.state).filter(Boolean));
  return [
    element("small", {}, `${links[0].kind}, ${rate}`),
    ...[...states].map((state) => element("small", { className: "state" }, state)),
  ];
}
