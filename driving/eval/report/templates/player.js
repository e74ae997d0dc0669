"use strict";
// Numbers are centimetres and hundredths of a radian; a pose is three of them.
const AREA_COLOURS = ["#3d434d", "#3d434d", "#383d46", "#59606b"];
const SIGNAL_COLOURS = ["#888", "#34c77b", "#ffd23f", "#ff4141"];
const VIEW_WIDTH = 8000;

function outline(points) {
  const path = new Path2D();
  for (let i = 0; i < points.length; i += 2) path.lineTo(points[i], points[i + 1]);
  return path;
}

function play(figure) {
  const data = JSON.parse(figure.querySelector("script").textContent);
  const [canvas, button, slider, clock] = ["canvas", "button", "input", "output"].map((tag) => figure.querySelector(tag));
  const pen = canvas.getContext("2d");
  const areas = data.areas.sort((a, b) => a[0] - b[0]).map(([kind, points]) => [kind, outline(points)]);
  const marks = data.marks.map(([kind, points]) => [kind, outline(points)]);
  const route = outline(data.route);
  const frames = data.ego.length / 3;
  slider.max = frames - 1;

  function stroke(path, colour, width, dashes = []) {
    pen.strokeStyle = colour;
    pen.lineWidth = width;
    pen.setLineDash(dashes);
    pen.stroke(path);
  }

  function box(poses, frame, [length, width], fill, edge) {
    if (3 * frame >= poses.length) return;
    const [half, side] = [Math.max(50 * length, 40), Math.max(50 * width, 40)];
    pen.save();
    pen.translate(poses[3 * frame], poses[3 * frame + 1]);
    pen.rotate(poses[3 * frame + 2] / 100);
    const shape = outline([half, side, -half, side, -half, -side, half, -side, half, side]);
    if (fill) {
      pen.fillStyle = fill;
      pen.fill(shape);
      if (length > 2) stroke(outline([half * 0.45, side * 0.8, half * 0.45, -side * 0.8]), "#0006", 35);
    }
    if (edge) stroke(shape, edge, 18);
    pen.restore();
  }

  function startStates() {
    pen.fillStyle = "#ffd23f";
    for (const [x, y, weight] of data.starts) {
      pen.beginPath();
      pen.arc(x, y, 22 + 58 * Math.sqrt(weight), 0, 2 * Math.PI);
      pen.fill();
    }
    const [x, y] = data.end;
    for (const tilt of [-70, 70]) stroke(outline([x - 70, y - tilt, x + 70, y + tilt]), "#fff", 20);
  }

  function draw() {
    const frame = Number(slider.value);
    const scale = canvas.width / VIEW_WIDTH;
    pen.resetTransform();
    pen.fillStyle = "#22262d";
    pen.fillRect(0, 0, canvas.width, canvas.height);
    pen.setTransform(scale, 0, 0, -scale, canvas.width / 2, canvas.height / 2);
    pen.translate(-data.ego[3 * frame], -data.ego[3 * frame + 1]);
    for (const [kind, path] of areas) {
      pen.fillStyle = AREA_COLOURS[kind];
      pen.fill(path);
    }
    stroke(route, "#3b9dff30", 160);
    for (const [kind, path] of marks) {
      stroke(path, kind === 0 ? "#ffffff20" : kind > 2 ? "#d9b84a" : "#c8cdd4", 12, kind % 2 ? [200, 300] : []);
    }
    for (const [points, states] of data.signals) stroke(outline(points), SIGNAL_COLOURS[states[frame]], 50);
    const since = frame >= data.jump ? data.jump : 0;
    stroke(outline(data.ego.slice(3 * since, 3 * frame + 3).filter((_, i) => i % 3 < 2)), "#3b9dff", 16);
    for (const agent of data.agents) {
      const colour = agent.blamed ? "#ff7a2f" : agent.kind === 0 ? "#b9c0ca" : agent.kind < 3 ? "#e58ad8" : "#8d8568";
      if (agent.present[frame] === "1") box(agent.poses, frame, agent.size, colour);
    }
    box(data.ego, frame, data.size, "#3b9dff");
    box(data.human, frame, data.size, null, "#34c77b");
    if (data.starts) startStates();
    clock.textContent = (data.from + frame * data.seconds).toFixed(1) + " s";
  }

  let playing;
  function setPlaying(value) {
    playing = value;
    button.textContent = playing ? "Pause" : "Play";
  }
  button.onclick = () => setPlaying(!playing);
  slider.oninput = () => {
    setPlaying(false);
    draw();
  };
  setInterval(() => {
    if (!playing) return;
    slider.value = (Number(slider.value) + 1) % frames;
    draw();
  }, 1000 * data.seconds);
  setPlaying(!matchMedia("(prefers-reduced-motion: reduce)").matches);
  draw();
}

for (const canvas of document.querySelectorAll("figure canvas")) play(canvas.parentElement);
