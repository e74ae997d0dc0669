// A replay's numbers, by scene step. Lengths are centimetres, and angles hundredths of a radian.
const LONGEST_STRIDE = 8; // steps; frames further apart have a cut between them

function addElement(parent, tag, className = "", text = "") {
  const element = parent.appendChild(document.createElement(tag));
  if (className) element.className = className;
  element.textContent = text;
  return element;
}

function seconds(step) {
  return `${(step / 10).toFixed(1)} s`;
}

function shortened(id) {
  return id.length > 12 ? `${id.slice(0, 6)}…` : id;
}

// Both give an index into rising values, held at the ends.
function lastAtMost(values, limit) {
  let [low, high] = [0, values.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (values[middle] <= limit) low = middle;
    else high = middle - 1;
  }
  return low;
}

function firstAtLeast(values, limit) {
  const index = lastAtMost(values, limit);
  return Math.min(index + (values[index] < limit), values.length - 1);
}

class Replay {
  constructor({ data, events = [], label = "", index }) {
    Object.assign(this, { data, label, index });
    const evenly = (_, frame) => Math.round(10 * (data.from + frame * data.seconds));
    this.steps = data.steps ?? Array.from({ length: data.ego.length / 3 }, evenly);
    this.events = this.byStep(data.contact ? [...events, { cause: "first contact", ...data.contact }] : events);
    const inUnits = (values) => values?.map((value) => (value === null ? null : value / 100));
    const speed = inUnits(data.speed) ?? this.steps.map((_, frame) => this.speedOf(data.ego, frame));
    this.series = {
      speed,
      acceleration: inUnits(data.acceleration) ?? speed.map((_, frame) => this.rate(frame, (a, b) => speed[b] - speed[a])),
      ttc: inUnits(data.ttc),
    };
    this.humanSpeed = this.steps.slice(0, data.human.length / 3).map((_, frame) => this.speedOf(data.human, frame));
  }

  // The events of one step become one.
  byStep(events) {
    const groups = new Map();
    for (const event of events) {
      if (event.step !== undefined) groups.set(event.step, [...(groups.get(event.step) ?? []), event]);
    }
    return [...groups].map(([step, group]) => {
      const causes = new Set(group.map((event) => event.cause));
      const agents = [...new Set(group.flatMap((event) => event.agent ?? []))].map(shortened);
      return { step, replay: this, text: [...causes].join(", ") + (agents.length ? ` (agent ${agents.join(", ")})` : "") };
    });
  }

  frameAt(step) {
    return lastAtMost(this.steps, step);
  }

  // Whether the ego's path is broken before this frame.
  isCut(frame) {
    return frame === 0 || frame === this.data.jump || this.steps[frame] - this.steps[frame - 1] > LONGEST_STRIDE;
  }

  covers(step) {
    const frame = this.frameAt(step);
    const next = this.steps[frame + 1] ?? Infinity;
    const stride = next - this.steps[frame] <= LONGEST_STRIDE ? next - this.steps[frame] : Math.round(10 * this.data.seconds);
    return step >= this.steps[frame] && step < this.steps[frame] + stride;
  }

  // A change per second, over up to three frames each way, since whole centimetres are coarse.
  rate(frame, change, has = () => true) {
    let [first, last] = [frame, frame];
    while (frame - first < 3 && !this.isCut(first) && has(first - 1)) first--;
    while (last - frame < 3 && last + 1 < this.steps.length && !this.isCut(last + 1) && has(last + 1)) last++;
    return first === last ? 0 : (10 * change(first, last)) / (this.steps[last] - this.steps[first]);
  }

  speedOf(poses, frame, present) {
    const metres = (a, b) => Math.hypot(poses[3 * b] - poses[3 * a], poses[3 * b + 1] - poses[3 * a + 1]) / 100;
    return this.rate(frame, metres, (other) => 3 * other < poses.length && present?.[other] !== "0");
  }

  agentSpeed(agent, frame) {
    return agent.speeds ? agent.speeds[frame] / 10 : this.speedOf(agent.poses, frame, agent.present);
  }

  planAt(frame) {
    const plans = this.data.plans ?? [];
    while (plans[frame] === null) frame--;
    return plans[frame] ?? [];
  }
}
