// A timeline that zooms and moves, but never beyond its own two ends. Each row is a canvas.
//
// Times are in ticks, of which the whole lasts `ticks`. A row has its spans in columns, in order of time.

const SHORTEST_VIEW = 1000; // Ticks.
const PIXELS_BETWEEN_MARKS = 90;
const ROWS_IN_VIEW = 24;
const MINOR_STREAM = 0.05; // Of the time for which the busiest stream is busy.

class TimelineView {
  constructor(figure, data) {
    Object.assign(this, data, { start: 0, length: data.ticks });
    this.tracks = figure.querySelector(".tracks");
    this.readout = element("p", { className: "readout" });
    this.tracks.after(this.readout);
    this.addRows();
    this.addControls(figure.querySelector(".controls"));

    onDrag(this.tracks, (dx, dy) => {
      this.tracks.scrollBy(0, -dy);
      this.show(this.start - (dx / this.axis.clientWidth) * this.length, this.length);
    });
    onWheelZoom(this.tracks, (factor, event) => this.zoom(factor, this.tickAt(event)));
    this.tracks.addEventListener("keydown", (event) => this.answerKey(event));
    new ResizeObserver(() => this.draw()).observe(this.axis);
    this.draw();
  }

  addRows() {
    // A long list of ranks is cut short, but not the stream's name after it.
    const track = (name, content) => {
      const parts = name.split(/(?=: )/, 2).map((part) => element("span", {}, part));
      return element("div", { className: "track" }, element("div", { title: name }, ...parts), content);
    };
    const tracks = this.rows.map((row) => {
      row.critical = new Set(row.critical);
      row.canvas = element("canvas");
      row.canvas.onpointermove = row.canvas.onclick = (event) => this.describe(row, this.spanAt(row, event));
      row.canvas.ondblclick = (event) => this.zoomToSpan(row, this.spanAt(row, event));
      row.track = track(row.name, row.canvas);
      return row.track;
    });
    this.axis = element("div", { className: "axis" });
    const pinned = tracks.splice(0, this.hasCriticalPath ? 1 : 0);
    this.tracks.append(element("div", { className: "pinned" }, track("", this.axis), ...pinned), ...tracks);
  }

  addControls(controls) {
    this.zoomOut = button("−", "Zoom out", () => this.zoom(1 / 2), "zoom-out");
    const zoomIn = button("+", "Zoom in (or Ctrl and the wheel)", () => this.zoom(2), "zoom-in");
    const whole = button("Whole", "Show all of it", () => this.show(0, this.ticks));
    this.range = element("span", { className: "range" });
    controls.append(controlGroup("", "Zoom", this.zoomOut, zoomIn, whole), this.streamSwitches(), this.range);
  }

  // A box to tick for each stream. With many rows, the streams that are seldom busy start hidden.
  streamSwitches() {
    const busy = new Map();
    for (const { stream, lengths } of this.rows) {
      if (stream !== null) busy.set(stream, lengths.reduce((sum, length) => sum + length, busy.get(stream) ?? 0));
    }
    if (busy.size < 2) return "";
    const least = this.rows.length > ROWS_IN_VIEW ? MINOR_STREAM * Math.max(...busy.values()) : 0;
    const switches = [...busy].map(([stream, ticks]) => {
      const box = element("input", { type: "checkbox", checked: ticks >= least });
      const apply = () => {
        for (const row of this.rows) if (row.stream === stream) row.track.hidden = !box.checked;
      };
      box.onchange = apply;
      apply();
      return element("label", {}, box, stream);
    });
    return controlGroup("streams", "Streams", ...switches);
  }

  answerKey(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction || event.altKey) return;
    event.preventDefault();
    this.show(this.start + (direction * this.length) / 5, this.length);
  }

  secondsAt(tick) {
    return (tick / this.ticks) * this.seconds;
  }

  tickAt(event) {
    const { left, width } = this.axis.getBoundingClientRect();
    return this.start + ((event.clientX - left) / width) * this.length;
  }

  // The span under the pointer, or else one within two pixels of it. If there is none, -1.
  spanAt({ starts, lengths }, event) {
    const tick = this.tickAt(event);
    const within = (slack) =>
      starts.findIndex((start, span) => start - slack <= tick && tick <= start + lengths[span] + slack);
    const under = within(0);
    return under >= 0 ? under : within((2 * this.length) / this.axis.clientWidth);
  }

  describe(row, span) {
    if (span < 0) return this.readout.replaceChildren();
    const [name, category] = this.labels[row.labels[span]];
    const [start, length] = [this.secondsAt(row.starts[span]), this.secondsAt(row.lengths[span])];
    const when = `${formatSeconds(length)} from ${formatSeconds(start, 6)}`;
    const facts = [name === category ? "" : category, when, row.name];
    if (row.critical.has(span) && row !== this.rows[0]) facts.push("on the critical path");
    this.readout.replaceChildren(element("strong", {}, name), `: ${facts.filter(Boolean).join(", ")}`);
  }

  zoom(factor, fixed = this.start + this.length / 2) {
    const length = clamp(this.length / factor, SHORTEST_VIEW, this.ticks);
    this.show(fixed - ((fixed - this.start) * length) / this.length, length);
  }

  zoomToSpan({ starts, lengths }, span) {
    if (span >= 0) this.show(starts[span] - lengths[span] / 2, 2 * lengths[span]);
  }

  show(start, length) {
    this.length = clamp(length, SHORTEST_VIEW, this.ticks);
    this.start = clamp(start, 0, this.ticks - this.length);
    this.draw();
  }

  draw() {
    const width = this.axis.clientWidth;
    const figures = 3 + Math.ceil(Math.log10(this.ticks / this.length)); // Enough to tell the marks apart.
    const [from, to] = [this.secondsAt(this.start), this.secondsAt(this.start + this.length)];
    this.range.textContent = `${formatSeconds(from, figures + 1)} to ${formatSeconds(to, figures + 1)}`;
    this.zoomOut.disabled = this.length === this.ticks;
    this.drawAxis(from, to, width, figures);
    for (const row of this.rows) this.drawRow(row, width);
  }

  drawAxis(from, to, width, figures) {
    const least = (to - from) * Math.min(PIXELS_BETWEEN_MARKS / width, 0.4); // Even a narrow axis has two marks.
    const decade = 10 ** Math.floor(Math.log10(least));
    const spacing = decade * [1, 2, 5, 10].find((multiple) => multiple * decade >= least);
    const marks = [];
    for (let count = Math.ceil(from / spacing); count * spacing < to - least / 2; count++) {
      marks.push(element("span", {}, formatSeconds(count * spacing, figures)));
      marks.at(-1).style.left = `${((count * spacing - from) / (to - from)) * width}px`;
    }
    this.axis.replaceChildren(...marks);
  }

  drawRow(row, width) {
    const height = 22;
    Object.assign(row.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = row.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    const scale = width / this.length;
    const isUnderlined = !(this.hasCriticalPath && row === this.rows[0]);
    // In a sparse row each span gets a pixel, so that it shows. In a full one that would hide its neighbours.
    const thinnest = row.starts.length < width / 4 ? 1 : 0.15;
    row.starts.forEach((start, span) => {
      const left = Math.max((start - this.start) * scale, 0);
      const right = Math.min((start + row.lengths[span] - this.start) * scale, width);
      if (right < left) return;
      const [name, , colour] = this.labels[row.labels[span]];
      const gap = right - left > 4 ? 0.7 : 0;
      const across = Math.max(right - left - gap, thinnest);
      pen.fillStyle = colour;
      pen.fillRect(left, 1, across, height - 3);
      if (isUnderlined && row.critical.has(span)) {
        pen.fillStyle = "#c2182b";
        pen.fillRect(left, height - 5, across, 3);
      }
      if (across > 30) {
        const room = Math.floor((across - 6) / 6.2);
        pen.fillStyle = "#1f2933";
        pen.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, left + 3, 14);
      }
    });
  }
}
