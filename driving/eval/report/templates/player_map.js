// One replay from above, on a canvas that follows the ego.
const AREA_COLOURS = ["#3d434d", "#3d434d", "#383d46", "#59606b"];
const SIGNAL_COLOURS = ["#888", "#34c77b", "#ffd23f", "#ff4141"];
const EGO_COLOURS = ["#3b9dff", "#a98bff"];
const [PLAN_COLOUR, HUMAN_COLOUR, BLAMED_COLOUR] = ["#2ff3e0", "#34c77b", "#ff7a2f"];
const KIND_NAMES = ["vehicle", "pedestrian", "bicycle", "cone", "barrier", "sign", "object"];
const FIRST_STATIC_KIND = 3;
const VIEW_SIZE = 6400; // cm across a square canvas, before zooming
const MOST_LABELS = 16;
const EVENT_STEPS = 15; // for which an event's name stays on the map

function outline(points) {
  const path = new Path2D();
  for (let i = 0; i < points.length; i += 2) path.lineTo(points[i], points[i + 1]);
  return path;
}

function zoomView(view, factor) {
  view.zoom = Math.min(Math.max(view.zoom * factor, 0.3), 12);
}

class MapView {
  constructor(parent, replay, view, takesWheel, redraw) {
    Object.assign(this, { replay, view });
    const data = replay.data;
    const pane = addElement(parent, "div", `map of-${replay.index}`);
    this.canvas = addElement(pane, "canvas");
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", "The scene from above");
    if (replay.label) addElement(pane, "bdi", "map-label", replay.label);
    this.notice = addElement(pane, "span", "map-notice");
    this.pen = this.canvas.getContext("2d");
    this.areas = [...data.areas].sort((a, b) => a[0] - b[0]).map(([kind, points]) => [kind, outline(points)]);
    this.marks = data.marks.map(([kind, points]) => [kind, outline(points)]);
    this.route = outline(data.route);
    this.humanPath = this.trail(data.human, data.human.length / 3 - 1);
    this.onScreen = [];
    this.listen(takesWheel, redraw);
  }

  listen(takesWheel, redraw) {
    const { canvas, view } = this;
    const pointers = new Map();
    const onWheel = (event) => {
      // A page of several replays must still scroll. A touchpad's pinch comes with the control key.
      if (!event.ctrlKey && !takesWheel()) return;
      event.preventDefault();
      zoomView(view, Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002)));
      redraw();
    };
    canvas.addEventListener("wheel", onWheel, { passive: false });
    canvas.onpointerdown = (event) => {
      pointers.set(event.pointerId, event);
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
    canvas.onpointermove = (event) => {
      const before = pointers.get(event.pointerId);
      if (!before) return this.describeAgentAt(event.offsetX, event.offsetY);
      pointers.set(event.pointerId, event);
      const other = [...pointers.values()].find((pointer) => pointer !== event);
      const gap = (pointer) => Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY) || 1;
      if (other) zoomView(view, gap(event) / gap(before));
      else if (event.pointerType !== "touch") {
        view.x -= (event.clientX - before.clientX) / this.scale;
        view.y += (event.clientY - before.clientY) / this.scale;
      }
      redraw();
    };
  }

  describeAgentAt(x, y) {
    const found = this.onScreen.find((seen) => Math.hypot(seen.x - x, seen.y - y) < Math.max(seen.radius, 8));
    this.canvas.title = found ? `${KIND_NAMES[found.agent.kind]} ${found.agent.id ?? ""}, ${found.speed.toFixed(1)} m/s` : "";
  }

  trail(poses, last) {
    const path = new Path2D();
    for (let frame = 0; frame <= last; frame++) {
      path[this.replay.isCut(frame) ? "moveTo" : "lineTo"](poses[3 * frame], poses[3 * frame + 1]);
    }
    return path;
  }

  // Widths are centimetres, and at least `pixels` on the screen.
  stroke(path, colour, width, pixels = 0, dashes = []) {
    const pen = this.pen;
    pen.strokeStyle = colour;
    pen.lineWidth = Math.max(width, pixels / this.scale);
    pen.setLineDash(dashes);
    pen.stroke(path);
  }

  dot(x, y, radius, colour) {
    this.pen.fillStyle = colour;
    this.pen.beginPath();
    this.pen.arc(x, y, radius, 0, 2 * Math.PI);
    this.pen.fill();
  }

  box([x, y, heading], [length, width], fill, edge) {
    if (x === undefined) return;
    const pen = this.pen;
    const [half, side] = [length, width].map((metres) => Math.max(50 * metres, 2.5 / this.scale));
    pen.save();
    pen.translate(x, y);
    pen.rotate(heading / 100);
    const shape = outline([half, side, -half, side, -half, -side, half, -side]);
    shape.closePath();
    if (fill) {
      pen.fillStyle = fill;
      pen.fill(shape);
      if (length > 2) this.stroke(outline([half * 0.45, side * 0.8, half * 0.45, -side * 0.8]), "#0006", 35);
    }
    if (edge) this.stroke(shape, edge, 10, 1.5);
    pen.restore();
  }

  // `other` is the replay that plays beside this one, if any.
  draw(step, other) {
    const { canvas, pen, replay, view } = this;
    const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
    if (!width || !height) return;
    const [data, frame] = [replay.data, replay.frameAt(step)];
    const pose = (poses, at = frame) => poses.slice(3 * at, 3 * at + 3);
    const scale = (this.scale = (view.zoom * Math.sqrt(width * height)) / VIEW_SIZE);
    const centre = [data.ego[3 * frame] + view.x, data.ego[3 * frame + 1] + view.y];
    const toScreen = ([x, y]) => ({ x: width / 2 + scale * (x - centre[0]), y: height / 2 - scale * (y - centre[1]) });
    const pixels = [Math.round(width * ratio), Math.round(height * ratio)];
    if (canvas.width !== pixels[0] || canvas.height !== pixels[1]) [canvas.width, canvas.height] = pixels;

    pen.setTransform(ratio, 0, 0, ratio, 0, 0);
    pen.fillStyle = "#22262d";
    pen.fillRect(0, 0, width + 1, height + 1);
    pen.save();
    pen.transform(scale, 0, 0, -scale, width / 2, height / 2);
    pen.translate(-centre[0], -centre[1]);
    pen.lineJoin = "round";
    this.drawRoad(frame);
    this.stroke(this.humanPath, HUMAN_COLOUR + "90", 8, 1);
    this.stroke(this.trail(data.ego, frame), EGO_COLOURS[replay.index], 14, 1.5);
    const present = data.agents.filter((agent) => agent.present[frame] === "1");
    for (const agent of present) {
      const colour = agent.kind === 0 ? "#b9c0ca" : agent.kind < FIRST_STATIC_KIND ? "#e58ad8" : "#8d8568";
      this.box(pose(agent.poses), agent.size, agent.blamed ? BLAMED_COLOUR : colour);
    }
    this.box(pose(data.ego), data.size, EGO_COLOURS[replay.index] + "e6");
    this.box(pose(data.human), data.size, null, HUMAN_COLOUR);
    if (other?.covers(step) && other.data.origin && data.origin) {
      const moved = (value, axis) => value + (axis < 2 ? 100 * (other.data.origin[axis] - data.origin[axis]) : 0);
      this.box(pose(other.data.ego, other.frameAt(step)).map(moved), other.data.size, null, EGO_COLOURS[other.index]);
    }
    if (data.starts) this.drawStartStates();
    this.drawPlan(replay.planAt(frame));
    pen.restore();

    const placed = (agent) => ({
      agent,
      ...toScreen(pose(agent.poses)),
      radius: 50 * scale * agent.size[0],
      speed: replay.agentSpeed(agent, frame),
    });
    this.onScreen = present.map(placed).filter(({ x, y }) => x > 0 && x < width && y > 0 && y < height);
    pen.font = "11px system-ui, sans-serif";
    if (view.labels) this.drawLabels(frame, toScreen(pose(data.ego)));
    this.drawScaleBar(height, data.controls?.[frame]);
    this.showNotice(step);
  }

  drawRoad(frame) {
    for (const [kind, path] of this.areas) {
      this.pen.fillStyle = AREA_COLOURS[kind];
      this.pen.fill(path);
    }
    this.stroke(this.route, "#3b9dff30", 160);
    for (const [kind, path] of this.marks) {
      const colour = kind === 0 ? "#ffffff20" : kind > 2 ? "#d9b84a" : "#c8cdd4";
      this.stroke(path, colour, 12, 0, kind % 2 ? [200, 300] : []);
    }
    for (const points of this.replay.data.stop_signs ?? []) {
      this.stroke(outline(points), "#fff", 50, 2.5);
      this.stroke(outline(points), SIGNAL_COLOURS[3], 50, 2.5, [45, 45]);
    }
    for (const [points, states] of this.replay.data.signals) {
      this.stroke(outline(points), SIGNAL_COLOURS[states[frame]], ...(points.length > 4 ? [12, 1] : [50, 2.5]));
    }
  }

  drawPlan(points) {
    this.stroke(outline(points), "#10141a", 34, 4.5);
    this.stroke(outline(points), PLAN_COLOUR, 20, 2.5);
    const radius = Math.max(24, 3 / this.scale);
    for (let i = 2; i < points.length; i += 2) this.dot(points[i], points[i + 1], radius, PLAN_COLOUR);
  }

  drawStartStates() {
    const { starts, end } = this.replay.data;
    for (const [x, y, weight] of starts) this.dot(x, y, 22 + 58 * Math.sqrt(weight), "#ffd23f");
    for (const tilt of [-70, 70]) this.stroke(outline([end[0] - 70, end[1] - tilt, end[0] + 70, end[1] + tilt]), "#fff", 20);
  }

  // The blamed and the nearest come first. A label that would cover another, a road user or the ego is left out.
  drawLabels(frame, ego) {
    const pen = this.pen;
    const rank = (seen) => Math.hypot(seen.x - ego.x, seen.y - ego.y) - 1e6 * seen.agent.blamed;
    const named = this.onScreen.filter(({ agent }) => agent.kind < FIRST_STATIC_KIND || agent.blamed);
    const around = ({ x, y }, reach) => [x - reach, y - reach, 2 * reach, 2 * reach];
    const taken = [around(ego, 130 * this.scale), ...named.map((seen) => around(seen, 50 * this.scale * Math.min(...seen.agent.size)))];
    const isFree = ([x, y, w, h]) => taken.every(([a, b, c, d]) => x > a + c || a > x + w || y > b + d || b > y + h);
    for (const { agent, x, y, speed } of named.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_LABELS)) {
      const parts = [agent.id && shortened(agent.id), speed >= 0.1 && `${speed.toFixed(1)} m/s`];
      const text = parts.filter(Boolean).join(" · ");
      const [width, turn] = [pen.measureText(text).width + 6, agent.poses[3 * frame + 2] / 100];
      const gap = 50 * this.scale * (agent.size[0] * Math.abs(Math.sin(turn)) + agent.size[1] * Math.abs(Math.cos(turn))) + 2;
      const aside = 50 * this.scale * agent.size[0] + 3;
      const corners = [[x - width / 2, y - gap - 15], [x - width / 2, y + gap], [x + aside, y - 7], [x - aside - width, y - 7]];
      const place = corners.map((corner) => [...corner, width, 15]).find(isFree);
      if (!text || !place) continue;
      taken.push(place);
      pen.fillStyle = "#14171cc0";
      pen.fillRect(...place);
      pen.fillStyle = agent.blamed ? "#ffb083" : "#dfe4ea";
      pen.fillText(text, place[0] + 3, place[1] + 11.5);
    }
  }

  drawScaleBar(height, control) {
    const metres = [50, 20, 10, 5, 2, 1].find((length) => 100 * length * this.scale < 80) ?? 1;
    const [pen, length] = [this.pen, 100 * metres * this.scale];
    pen.fillStyle = "#dfe4ea";
    pen.fillRect(10, height - 12, length, 2);
    pen.fillText(`${metres} m`, length + 15, height - 7);
    if (!control) return;
    pen.fillStyle = PLAN_COLOUR;
    pen.fillText(`Control: ${control[0].toFixed(2)} m/s², ${control[1].toFixed(3)} rad`, 125, height - 7);
  }

  showNotice(step) {
    const replay = this.replay;
    const recent = replay.events.filter((event) => event.step <= step && step < event.step + EVENT_STEPS).at(-1);
    const [first, last] = [replay.steps[0], replay.steps.at(-1)];
    const absence = step < first ? `Starts at ${seconds(first)}` : step > last ? `Ends at ${seconds(last)}` : "Not kept here";
    this.notice.textContent = replay.covers(step) ? (recent?.text ?? "") : absence;
    this.canvas.parentElement.classList.toggle("absent", !replay.covers(step));
  }
}
