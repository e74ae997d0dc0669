"use strict";
// The player of the viewer, the report and the leaderboard. This file is a template: serve it rendered.
// Its styles are in player.css, which report.css includes.
//
// From a template, use the macros of replays.html: figure(replay, headline) for one replay, and
// pair(replays, names) for two of the same scene under one slider. They start when this script loads.
//
// From a script:
//
//   const player = new Player(element, [{data, events, label}, ...], options);
//
//   data     a replay, as replay.py describes it. Its optional keys may be missing.
//   events   [{cause, step, agent}], with the cause in plain words. One without a step is not on the timeline.
//   label    names the replay where there are two. `index`, 0 or 1, picks its colour; by default it is its place.
//   options  step: where to start. playing: whether to play at once. eventList: list the events as buttons.
//            wheel: zoom by the wheel even without the focus. keys: the element whose keys to take.
//            view: {zoom, labels}, which the player changes, so that the next one can go on with it.
//            onStep(step): called whenever the step changes.
//            firstStep, lastStep, onOutside(step, playing): where the replays are the part from firstStep on of a
//            drive that ends at lastStep, the function is called for a step in another part.
//
//   player.step, player.playing, player.seek(step), player.play(on), player.destroy()
//
// A step is 0.1 s of scene time, from when the planner takes over. Two replays are aligned by it.

{% include "player_replay.js" %}

{% include "player_map.js" %}

{% include "player_timeline.js" %}

const ICONS = {
  play: "M4 2l10 6-10 6z",
  pause: "M3 2h4v12H3zM9 2h4v12H9z",
  back: "M11 2L4 8l7 6 1.3-1.5L7 8l5.3-4.5z",
  forward: "M5 2l7 6-7 6-1.3-1.5L9 8 3.7 3.5z",
  earlier: "M2 2h2v12H2zM14 2L5 8l9 6z",
  later: "M12 2h2v12h-2zM2 2l9 6-9 6z",
  closer: "M7 2h2v5h5v2H9v5H7V9H2V7h5z",
  further: "M2 7h12v2H2z",
  reset: "M7 1h2v4H7zM7 11h2v4H7zM1 7h4v2H1zM11 7h4v2h-4zM7 7h2v2H7z",
  labels: "M3 2h10v2H9v10H7V4H3z",
};

function setIcon(button, icon, name, key) {
  button.innerHTML = `<svg viewBox="0 0 16 16" aria-hidden="true"><path d="${ICONS[icon]}"/></svg>`;
  button.setAttribute("aria-label", name);
  button.title = `${name} (${key})`;
}

function iconButton(parent, icon, name, key, action) {
  const button = addElement(parent, "button");
  button.type = "button";
  button.onclick = action;
  setIcon(button, icon, name, key);
  return button;
}

class Player {
  constructor(root, replays, options = {}) {
    this.options = options;
    this.replays = replays.map((replay, index) => new Replay({ index, ...replay }));
    this.steps = [...new Set(this.replays.flatMap((replay) => replay.steps))].sort((a, b) => a - b);
    this.steps = this.steps.filter((step) => step >= (options.firstStep ?? -Infinity));
    this.events = this.replays.flatMap((replay) => replay.events).sort((a, b) => a.step - b.step);
    if (!options.onOutside) this.events = this.events.filter((event) => this.covers(event.step));
    this.view = Object.assign(options.view ?? {}, { zoom: 1, labels: true, ...options.view, x: 0, y: 0 });
    this.listeners = new AbortController();

    root.replaceChildren();
    root.classList.add("player");
    root.classList.toggle("two", replays.length > 1);
    root.tabIndex = 0;
    // After a click on a button, the space bar should play, and not press that button again.
    root.onclick = (event) => event.detail && event.target.matches("button") && root.focus({ preventScroll: true });
    const maps = addElement(root, "div", "maps");
    const takesWheel = () => options.wheel || root.contains(document.activeElement);
    this.maps = this.replays.map((replay) => new MapView(maps, replay, this.view, takesWheel, () => this.draw()));
    this.addZoomButtons(addElement(maps, "div", "zoom"));
    this.addControls(addElement(root, "div", "controls"));
    this.timeline = new Timeline(root, this.replays, this.steps, this.events, (step) => this.seek(step));
    if (options.eventList) this.addEventList(root);
    (options.keys ?? root).addEventListener("keydown", (event) => this.onKey(event), { signal: this.listeners.signal });

    this.onScreen = true;
    this.observers = [
      new ResizeObserver(() => this.draw()),
      new IntersectionObserver((changes) => (this.onScreen = changes.at(-1).isIntersecting)),
    ];
    for (const observer of this.observers) observer.observe(maps);
    this.show(lastAtMost(this.steps, options.step ?? this.steps[0]));
    this.play(Boolean(options.playing));
  }

  get step() {
    return this.steps[this.index];
  }

  covers(step) {
    return this.replays.some((replay) => replay.covers(step));
  }

  addZoomButtons(parent) {
    iconButton(parent, "closer", "Zoom in", "+", () => this.zoom(1.4));
    iconButton(parent, "further", "Zoom out", "-", () => this.zoom(1 / 1.4));
    iconButton(parent, "reset", "Centre on the ego", "0", () => this.resetView());
    iconButton(parent, "labels", "Ids and speeds", "i", () => this.toggleLabels());
  }

  addControls(parent) {
    this.playButton = iconButton(parent, "play", "Play", "space", () => this.play(!this.playing));
    iconButton(parent, "back", "Step back", "←", () => this.stepBy(-1));
    iconButton(parent, "forward", "Step forward", "→", () => this.stepBy(1));
    this.earlier = iconButton(parent, "earlier", "Previous event", "p", () => this.toEvent(-1));
    this.later = iconButton(parent, "later", "Next event", "n", () => this.toEvent(1));
    this.clock = addElement(parent, "output");
    this.clock.setAttribute("aria-live", "off");
  }

  addEventList(root) {
    const list = addElement(root, "div", "event-list");
    for (const event of this.events) {
      const button = addElement(list, "button", `of-${event.replay.index}`);
      button.type = "button";
      addElement(button, "b", "", seconds(event.step));
      button.append(" " + (this.replays.length > 1 ? `${"AB"[event.replay.index]}: ` : "") + event.text);
      button.onclick = () => this.seek(this.stepOf(event));
    }
  }

  onKey(event) {
    const target = event.target;
    if (event.ctrlKey || event.metaKey || event.altKey || target.matches("select, input:not([type=range])")) return;
    if (event.key === " " && target.matches("button, summary")) return;
    const stride = event.shiftKey ? 10 : 1;
    const action = {
      " ": () => this.play(!this.playing),
      ArrowLeft: () => this.stepBy(-stride),
      ArrowRight: () => this.stepBy(stride),
      p: () => this.toEvent(-1),
      n: () => this.toEvent(1),
      "+": () => this.zoom(1.4),
      "=": () => this.zoom(1.4),
      "-": () => this.zoom(1 / 1.4),
      0: () => this.resetView(),
      i: () => this.toggleLabels(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  zoom(factor) {
    zoomView(this.view, factor);
    this.draw();
  }

  resetView() {
    Object.assign(this.view, { zoom: 1, x: 0, y: 0 });
    this.draw();
  }

  toggleLabels() {
    this.view.labels = !this.view.labels;
    this.draw();
  }

  isElsewhere(step) {
    const outside = step < this.steps[0] || step > this.steps.at(-1);
    return outside && step >= 0 && step <= this.options.lastStep;
  }

  seek(step) {
    this.play(false);
    if (this.isElsewhere(step)) this.options.onOutside(step, false);
    else this.show(lastAtMost(this.steps, step));
  }

  stepBy(frames) {
    this.seek(this.steps[this.index + frames] ?? this.step + frames);
  }

  // An event between two frames is shown at the first frame that has it.
  stepOf(event) {
    return this.isElsewhere(event.step) ? event.step : this.steps[firstAtLeast(this.steps, event.step)];
  }

  nextEventStep(direction) {
    const steps = this.events.map((event) => this.stepOf(event));
    return direction > 0 ? steps.find((step) => step > this.step) : steps.reverse().find((step) => step < this.step);
  }

  toEvent(direction) {
    const step = this.nextEventStep(direction);
    if (step !== undefined) this.seek(step);
  }

  play(on) {
    this.playing = on;
    setIcon(this.playButton, on ? "pause" : "play", on ? "Pause" : "Play", "space");
    clearTimeout(this.timer);
    if (on) this.schedule(performance.now());
  }

  // Frames are due by the clock, so that slow drawing does not slow the drive.
  schedule(since) {
    const gap = this.isElsewhere(this.step + 1) ? 1 : (this.steps[this.index + 1] ?? Infinity) - this.step;
    const pause = 100 * Math.min(gap, LONGEST_STRIDE);
    const due = Math.max(since + pause, performance.now());
    this.timer = setTimeout(() => {
      if (this.isElsewhere(this.step + 1)) return this.options.onOutside(this.step + 1, true);
      if (this.onScreen || this.options.keys) this.show((this.index + 1) % this.steps.length);
      this.schedule(due);
    }, due - performance.now());
  }

  show(index) {
    this.index = index;
    this.clock.textContent = `${seconds(this.step)} · step ${this.step}`;
    this.earlier.setAttribute("aria-disabled", this.nextEventStep(-1) === undefined);
    this.later.setAttribute("aria-disabled", this.nextEventStep(1) === undefined);
    this.timeline.show(index);
    this.draw();
    this.options.onStep?.(this.step);
  }

  draw() {
    for (const map of this.maps) map.draw(this.step, this.replays.find((replay) => replay !== map.replay));
  }

  destroy() {
    clearTimeout(this.timer);
    this.listeners.abort();
    for (const observer of this.observers) observer.disconnect();
  }
}

for (const root of document.querySelectorAll("[data-player]")) {
  const replays = [...root.querySelectorAll("canvas")].map((canvas) => ({
    data: JSON.parse(canvas.querySelector("script").textContent),
    events: JSON.parse(canvas.dataset.events),
    label: canvas.dataset.label,
  }));
  new Player(root, replays, { playing: !matchMedia("(prefers-reduced-motion: reduce)").matches });
}
