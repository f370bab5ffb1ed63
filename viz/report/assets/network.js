// The system as data: its nodes' names, and each one-way link with its load. Devices are the first nodes.

class Network {
  constructor(data) {
    this.word = data.word;
    this.devices = data.devices;
    this.isWhole = data.isWhole;
    this.names =
      data.names ?? data.nodeCounts.flatMap(([sort, count]) => Array.from({ length: count }, (_, n) => `${sort} ${n}`));
    this.links = data.sources.map((source, index) => {
      const { kind, rate, state, isChanged } = data.sorts[data.sortOf[index]];
      const bytes = data.loads[data.loadOf[index]];
      const busy = rate && data.seconds ? bytes / rate / data.seconds : 0;
      return { source, target: data.targets[index], kind, rate: rate ?? Infinity, state, isChanged, bytes, busy };
    });
  }

  // The node that a number or a name stands for, whatever its case and spaces. If there is none, null.
  find(text) {
    const squeezed = (name) => name.toLowerCase().replace(/\s/g, "");
    const wanted = squeezed(text);
    const named = this.names.findIndex((name) => squeezed(name) === wanted);
    if (named >= 0) return named;
    const number = /^\d[\d,]*$/.test(wanted) ? Number(wanted.replaceAll(",", "")) : Infinity;
    return number < this.devices ? number : null;
  }

  // The links that carry anything, the busiest first.
  busiestLinks() {
    return this.links.filter((link) => link.busy).sort((a, b) => b.busy - a.busy);
  }

  // A node's links, with the two directions together: {node, other, kind, out, back}, the last two as lists.
  connections(node) {
    const found = new Map();
    for (const link of this.links) {
      if (link.source !== node && link.target !== node) continue;
      const other = link.source === node ? link.target : link.source;
      const key = `${other} ${link.kind}`;
      if (!found.has(key)) found.set(key, { node, other, kind: link.kind, out: [], back: [] });
      found.get(key)[link.source === node ? "out" : "back"].push(link);
    }
    return [...found.values()];
  }

  // For a device, the links that lead on from its gateway or its switches to other gateways and switches.
  onwardConnections(node) {
    if (node >= this.devices) return [];
    const hubs = new Set(this.connections(node).map(({ other }) => other));
    return [...hubs]
      .filter((hub) => hub >= this.devices)
      .flatMap((hub) => this.connections(hub))
      .filter(({ other }) => other >= this.devices);
  }
}
