// The chosen scene: its player, cameras, scores and the command that drives it again.
const PREFETCH_AFTER = 600; // ms on one scene, before the server reads others ahead

// One picture is asked for at a time, so that slow drawing skips steps and never falls behind.
class CameraPicture {
  constructor(parent, name, query) {
    this.query = query;
    const figure = addElement(parent, "figure");
    this.link = Object.assign(addElement(figure, "a"), { target: "_blank", title: "Open at full size" });
    this.image = Object.assign(addElement(this.link, "img"), { alt: name });
    this.caption = addElement(figure, "figcaption", "", name);
    this.image.onload = () => {
      this.link.href = this.image.src;
      this.loading = false;
      this.show(this.wanted);
    };
    this.image.onerror = () => {
      this.link.hidden = true;
      fetched(this.image.src).catch((error) => (this.caption.textContent = `${name}: ${error.message}`));
    };
  }

  show(step) {
    this.wanted = step;
    if (this.loading || step === this.asked || !this.image.isConnected) return;
    [this.loading, this.asked] = [true, step];
    this.image.src = `camera?${new URLSearchParams({ ...this.query, step })}`;
  }
}

class ScenePane {
  constructor(content, onChange, likelyNext) {
    Object.assign(this, { content, onChange, likelyNext, view: {}, followers: [] });
    this.root = document.querySelector("main");
    byId("part").onchange = () => this.open(this.row, Number(byId("part").value));
    byId("legend-driver").querySelector("bdi").textContent = content.driver;
    byId("legend-ego").hidden = content.runs.length > 1;
  }

  // While one scene loads, only the last that is asked for waits its turn.
  async open(row, step, playing = false) {
    this.player?.destroy();
    clearTimeout(this.prefetch);
    Object.assign(this, { row, step, wanted: { row, step, playing } });
    this.onChange();
    if (this.root.ariaBusy === "true") return;
    this.root.ariaBusy = "true";
    byId("drive").inert = true;
    let [asked, scene] = [];
    while (asked !== this.wanted) {
      asked = this.wanted;
      scene = await fetched(`scene?row=${asked.row.index}&step=${asked.step}`).catch((error) => error);
    }
    this.root.ariaBusy = "false";
    byId("drive").inert = false;
    if (scene instanceof Error) return this.showProblem(scene.message, asked.row);
    this.show(scene, asked);
    this.prefetch = setTimeout(() => this.readAhead(asked), PREFETCH_AFTER);
  }

  // The server keeps its answers. This stops as soon as another scene is opened.
  async readAhead(asked) {
    for (const row of this.likelyNext()) {
      if (asked === this.wanted) await fetch(`scene?row=${row.index}&step=0`).then((response) => response.blob(), () => {});
    }
  }

  scrollIntoView() {
    this.root.scrollIntoView();
  }

  clear(row) {
    this.player?.destroy();
    [this.row, this.followers] = [row, []];
    byId("name").textContent = row?.id ?? "";
    byId("types").textContent = row?.types.join(", ") ?? "";
    for (const id of ["messages", "said", "cameras", "rerun", "scores", "part"]) byId(id).replaceChildren();
    for (const id of ["drive", "said", "cameras", "rerun", "scores", "part"]) byId(id).hidden = true;
  }

  showProblem(text, row) {
    this.clear(row);
    addElement(byId("messages"), "p", "problem", text);
  }

  show(scene, { row, step, playing }) {
    this.clear(row);
    this.showMessages(scene);
    this.showScores(scene);
    scene.runs.forEach((run, index) => {
      if (run.transcript?.length) this.addTranscript(run, index);
      if (run.camerasNote) this.addCameras(run, index);
      if (run.rerun) this.addCommand(run, index);
    });
    const { runs } = this.content;
    const label = (index) => (runs.length > 1 ? `${"AB"[index]}: ${runs[index].planner}` : "");
    const replays = scene.runs.map((run, index) => ({ ...run, index, label: label(index) })).filter((run) => run.data);
    if (!replays.length) return;
    byId("drive").hidden = false;
    byId("legend-driver").hidden = !replays.some(({ data }) => data.human.length);
    byId("legend-starts").hidden = !replays.some(({ data }) => data.starts);
    this.player = new Player(byId("player"), replays, {
      step,
      playing,
      eventList: true,
      wheel: true,
      keys: document,
      view: this.view,
      onStep: (now) => {
        this.step = now;
        for (const follow of this.followers) follow(now);
        this.onChange();
      },
      ...this.parts(scene),
    });
  }

  // The player's options for a drive that comes in parts.
  parts({ firstStep, lastStep, partSteps }) {
    if (lastStep < partSteps) return {};
    for (let first = 0; first <= lastStep; first += partSteps) {
      const name = `${first / 10} to ${Math.min(first + partSteps, lastStep) / 10} s of ${lastStep / 10} s`;
      byId("part").add(new Option(name, first, false, first === firstStep));
    }
    byId("part").hidden = false;
    return { firstStep, lastStep, onOutside: (step, playing) => this.open(this.row, step, playing) };
  }

  addLine(parent, run, className, text) {
    const line = addElement(parent, "p", className);
    addLetter(line, run, this.content.runs);
    line.append(text);
  }

  showMessages(scene) {
    const parent = byId("messages");
    const sentence = (text) => text[0].toUpperCase() + text.slice(1);
    if (scene.unlike) addElement(parent, "p", "problem", "The runs have different scenes under this id, so their scores do not compare.");
    scene.runs.forEach((run, index) => {
      // The player lists the events that have a moment.
      const listed = run.data && run.events.length && run.events.every((event) => event.step !== undefined);
      if (!listed) this.addLine(parent, index, run.status === "ok" ? "" : "problem", sentence(run.why));
      if (run.error) this.addLine(parent, index, "problem", `No replay: ${run.error}`);
      for (const note of run.notes) this.addLine(parent, index, "quiet", sentence(note));
      if (run.data?.starts) {
        const side = run.data.side ? "0.5 s before the scene's start" : "the scene's start";
        const jump = seconds(Math.round(10 * run.data.from) + run.data.jump);
        const text = `This is the drive from ${side}, the worse of the two. At ${jump} it jumps to the start state that weighs most.`;
        this.addLine(parent, index, "quiet", text);
      } else if (run.data && !run.data.plans && !run.data.controls && run.lastStep >= scene.firstStep) {
        this.addLine(parent, index, "quiet", "This run did not keep the planner's answers, so no plan is drawn.");
      }
    });
  }

  showScores({ scores, runs }) {
    if (!scores.length) return;
    const card = Object.assign(byId("scores"), { hidden: false });
    const withDriver = scores.some(({ values }) => values.at(-1) !== "-");
    const driver = { human: "Human", "scripted driver": "Scripted" }[this.content.driver] ?? "Driver";
    const table = addElement(card, "table");
    const head = addElement(table, "tr");
    addElement(head, "th", "", "Score");
    for (const name of [...(runs.length > 1 ? "AB" : ["Planner"]), ...(withDriver ? [driver] : [])]) addElement(head, "th", "n", name);
    for (const { label, headline, values } of scores) {
      const line = addElement(table, "tr", headline ? "headline" : "");
      addElement(line, "td", "", label.replace(", a scene", ""));
      for (const value of values.slice(0, -1)) addElement(line, "td", "n", value);
      if (withDriver) addElement(line, "td", "n quiet", values.at(-1));
    }
    const events = runs.find((run) => run.driverEvents)?.driverEvents;
    if (events) addElement(card, "p", "quiet", `The ${this.content.driver}'s own drive: ${events}.`);
  }

  // A model wrote these texts, so they only ever become text nodes.
  addTranscript({ transcript }, index) {
    const card = Object.assign(byId("said"), { hidden: false });
    const heading = addElement(card, "h2");
    addLetter(heading, index, this.content.runs);
    heading.append("What it said ");
    const [moment, list] = [addElement(heading, "small"), addElement(card, "dl")];
    this.followers.push((step) => {
      const exchange = transcript.findLast((one) => one.step <= step) ?? transcript[0];
      moment.textContent = `at ${seconds(exchange.step)}`;
      list.replaceChildren();
      for (const [question, text] of exchange.said) {
        addElement(list, "dt", "quiet", question);
        addElement(list, "dd", "", text || "(nothing)");
      }
      const verdict = [exchange.unread && `${exchange.unread} could not be read.`, exchange.truth && `The commentator says ${exchange.truth}`];
      addElement(list, "dt", "quiet", "wrong");
      addElement(list, "dd", verdict.some(Boolean) ? "problem" : "quiet", verdict.filter(Boolean).join(" ") || "-");
    });
  }

  addCameras(run, index) {
    const card = Object.assign(byId("cameras"), { hidden: false });
    const heading = addElement(card, "h2");
    addLetter(heading, index, this.content.runs);
    heading.append("Cameras ");
    const moment = addElement(heading, "small");
    const pictures = run.cameras.map((name, camera) => new CameraPicture(card, name, { row: this.row.index, run: index, camera }));
    addElement(card, "p", "quiet", run.camerasNote);
    const start = Math.round(10 * run.data.from);
    const askedAt = (step) => {
      if (this.content.mode === "closed-loop") return Math.min(step, run.lastStep);
      if (this.content.mode === "chained") return run.data.plans.findLastIndex((plan, at) => plan && at <= step);
      return step >= start + run.data.jump ? start + run.data.jump : start;
    };
    this.followers.push((step) => {
      if (pictures.length) moment.textContent = `at ${seconds(askedAt(step))}`;
      for (const picture of pictures) picture.show(askedAt(step));
    });
  }

  addCommand(run, index) {
    const card = byId("rerun");
    if (card.hidden) addElement(card, "h2", "", "Drive again from this step");
    card.hidden = false;
    const line = addElement(card, "div");
    addLetter(line, index, this.content.runs);
    const code = addElement(line, "code");
    const button = addElement(line, "button", "", "Copy");
    button.onclick = () => navigator.clipboard.writeText(code.textContent).then(() => (button.textContent = "Copied"));
    this.followers.push((step) => {
      // The last step has nothing left to drive.
      const command = run.rerun.join(Math.max(Math.min(step, run.lastStep - 1), 0));
      // Word by word, so that no line breaks at a hyphen.
      code.replaceChildren();
      for (const word of command.match(/[^ ]* ?/g)) addElement(code, "span", "", word);
      button.textContent = "Copy";
    });
  }
}
