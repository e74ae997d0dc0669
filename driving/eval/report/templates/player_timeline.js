// The slider, the events' marks and the plots. They share one axis, on which each frame has the same width.
const PLOTS = [
  { key: "speed", name: "Speed", unit: "m/s", least: [0, 5] },
  { key: "acceleration", name: "Acceleration", unit: "m/s²", least: [-1, 1] },
  { key: "ttc", name: "Time to collision", unit: "s", least: [0, 5], none: "over 5 s", guide: 0.95 },
];

class Timeline {
  constructor(parent, replays, steps, events, seek) {
    Object.assign(this, { replays, steps });
    const root = addElement(parent, "div", "timeline");
    const marks = addElement(root, "div", "marks");
    for (const event of events.filter((event) => event.replay.covers(event.step))) {
      const index = firstAtLeast(steps, event.step);
      const mark = addElement(marks, "button", `of-${event.replay.index}`);
      mark.type = "button";
      mark.title = `${event.text} at ${seconds(event.step)}`;
      mark.style.left = `${this.percent(index)}%`;
      mark.onclick = () => seek(steps[index]);
    }
    this.slider = Object.assign(addElement(root, "input"), { type: "range", min: 0, max: steps.length - 1 });
    this.slider.setAttribute("aria-label", "Time");
    this.slider.oninput = () => seek(steps[this.slider.value]);

    const plots = addElement(root, "div", "plots");
    const known = PLOTS.filter((plot) => replays.some((replay) => replay.series[plot.key]));
    this.readouts = known.flatMap((plot) => this.addPlot(plots, plot));
    steps.forEach((step, index) => {
      if (step - steps[index - 1] > LONGEST_STRIDE) {
        const cut = addElement(plots, "i", "cut");
        cut.style.left = `${this.percent(index - 0.5)}%`;
        cut.title = `${seconds(steps[index - 1])} to ${seconds(step)} is left out`;
      }
    });
    this.cursor = addElement(plots, "i", "cursor");
    plots.onclick = plots.onpointermove = (event) => {
      if (event.type !== "click" && (event.buttons !== 1 || event.pointerType === "touch")) return;
      const { left, width } = plots.getBoundingClientRect();
      seek(steps[Math.round(Math.min(Math.max((event.clientX - left) / width, 0), 1) * (steps.length - 1))]);
    };
    const ends = addElement(root, "div", "ends");
    for (const step of [steps[0], steps.at(-1)]) addElement(ends, "span", "", seconds(step));
  }

  percent(index) {
    return (100 * index) / Math.max(this.steps.length - 1, 1);
  }

  addPlot(parent, plot) {
    const shown = this.replays.filter((replay) => replay.series[plot.key]);
    const lines = shown.map((replay) => [replay, replay.series[plot.key], `of-${replay.index}`]);
    if (plot.key === "speed") lines.unshift([shown[0], shown[0].humanSpeed, "of-log"]);
    const values = lines.flatMap(([, series]) => series);
    const low = Math.floor(values.reduce((a, b) => Math.min(a, b), plot.least[0]) + 0.05);
    const high = Math.ceil(values.reduce((a, b) => Math.max(a, b), plot.least[1]) - 0.05);
    const y = (value) => ((100 * (high - value)) / (high - low)).toFixed(1);
    const path = ([replay, series, name]) => {
      const point = (value, frame) => {
        if (value === null || replay.steps[frame] < this.steps[0]) return "";
        const place = `${this.percent(lastAtMost(this.steps, replay.steps[frame])).toFixed(2)} ${y(value)}`;
        return replay.isCut(frame) || series[frame - 1] === null ? `M${place}h0` : `L${place}`;
      };
      return `<path class="${name}" d="${series.map(point).join("")}"/>`;
    };
    const row = addElement(parent, "div", "plot");
    const head = addElement(row, "div", "plot-head");
    addElement(head, "span", "", plot.name);
    addElement(head, "small", "", `${low} to ${high}`);
    const guide = `<path class="guide" d="M0 ${y(plot.guide ?? 0)}H100"/>`;
    const chart = `<svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">`;
    row.insertAdjacentHTML("beforeend", `${chart}${guide}${lines.map(path).join("")}</svg>`);
    return shown.map((replay) => ({ plot, replay, element: addElement(head, "b", `of-${replay.index}`) }));
  }

  show(index) {
    const step = this.steps[index];
    this.slider.value = index;
    this.slider.setAttribute("aria-valuetext", seconds(step));
    this.cursor.style.left = `${this.percent(index)}%`;
    for (const { plot, replay, element } of this.readouts) {
      const value = replay.series[plot.key][replay.frameAt(step)];
      const text = value === null ? plot.none : `${(Math.round(10 * value) / 10).toFixed(1)} ${plot.unit}`;
      element.textContent = replay.covers(step) ? text : "-";
    }
  }
}
