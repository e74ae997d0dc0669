// The list of scenes and its filters. Only the rows in sight are in the document, so its length costs little.
const ROW_HEIGHT = 64; // pixels
const FILTERS = ["search", "cause", "type", "score", "order", "least", "most"];

function formatted(value, score, signed = false) {
  if (value === null) return "-";
  return (signed && value > 0 ? "+" : "") + value.toFixed(score.digits);
}

function counted(count) {
  return `${count.toLocaleString("en")} ${count === 1 ? "scene" : "scenes"}`;
}

class SceneList {
  constructor({ rows, runs, scores }, onFilter, onPick) {
    Object.assign(this, { rows, runs, scores, onPick });
    rows.forEach((row, index) => {
      row.index = index;
      row.causes = [...new Set(row.runs.flatMap((outcome) => outcome?.causes ?? []))];
    });
    this.fillWithCounts("cause", "Any cause", (row) => row.causes);
    this.fillWithCounts("type", "Any type", (row) => row.types);
    byId("type").hidden = byId("type").length < 3;
    for (const score of scores) byId("score").add(new Option(score.label, score.key));
    const orders = { worst: "Worst first", best: "Best first", listed: "In the run's order" };
    const ofTwo = { lost: "B lost most", gained: "B gained most" };
    for (const [key, name] of Object.entries({ ...(runs.length > 1 && ofTwo), ...orders })) {
      byId("order").add(new Option(name, key));
    }
    for (const name of ["score", "order", "least", "most"]) byId(name).hidden = !scores.length;
    byId("filters").oninput = () => {
      this.update();
      onFilter();
    };
    this.shown = [];
    this.elements = new Map();
    byId("list").onscroll = () => this.draw();
    new ResizeObserver(() => this.draw()).observe(byId("list"));
  }

  fillWithCounts(name, any, valuesOf) {
    const counts = new Map();
    for (const value of this.rows.flatMap(valuesOf)) counts.set(value, (counts.get(value) ?? 0) + 1);
    byId(name).add(new Option(any, ""));
    for (const [value, count] of [...counts].sort((a, b) => b[1] - a[1])) {
      byId(name).add(new Option(`${value} (${count.toLocaleString("en")})`, value));
    }
  }

  // Those that differ from their defaults.
  filters() {
    const changed = FILTERS.map(byId).filter((field) => field.value && field.selectedIndex !== 0);
    return Object.fromEntries(changed.map((field) => [field.id, field.value]));
  }

  setFilters(wanted) {
    for (const field of FILTERS.map(byId)) {
      field.value = wanted.get(field.id) ?? "";
      if (field.selectedIndex < 0) field.selectedIndex = 0;
    }
    this.update();
  }

  valuesOf(row) {
    return row.runs.map((outcome) => outcome?.scores[this.column] ?? null);
  }

  // B less A, where both scored the same scene by the same rules.
  differenceOf(row) {
    const [a, b] = this.valuesOf(row);
    return a === null || b === null || row.unlike || !this.scores[this.column].comparable ? null : b - a;
  }

  update() {
    const [search, cause, type, , order, least, most] = FILTERS.map((name) => byId(name).value);
    const text = search.trim().toLowerCase();
    this.column = byId("score").selectedIndex;
    const inRange = (value) => value !== null && (!least || value >= Number(least)) && (!most || value <= Number(most));
    const passes = (row) =>
      (!text || row.id.toLowerCase().includes(text)) &&
      (!cause || row.causes.includes(cause)) &&
      (!type || row.types.includes(type)) &&
      ((!least && !most) || this.valuesOf(row).some(inRange));
    const sign = order === "best" || order === "gained" ? -1 : 1;
    const rank = (row) => {
      if (order === "listed") return 0;
      const value = order === "lost" || order === "gained" ? this.differenceOf(row) : this.valuesOf(row)[0];
      return value === null ? Number.MAX_VALUE : sign * value;
    };
    // Many scenes share a score of 0, so the other scores break ties.
    const total = (row) => (order === "listed" ? 0 : sign * (row.runs[0]?.scores ?? []).reduce((a, b) => a + b, 0));
    const ranked = this.rows.filter(passes).map((row) => [rank(row), total(row), row]);
    this.shown = ranked.sort((a, b) => a[0] - b[0] || a[1] - b[1]).map(([, , row]) => row);
    byId("count").textContent = this.summary();
    byId("rows").style.height = `${ROW_HEIGHT * this.shown.length}px`;
    byId("rows").replaceChildren();
    byId("list").scrollTop = 0;
    this.elements.clear();
    this.draw();
  }

  summary() {
    const some = this.shown.length < this.rows.length ? `${this.shown.length.toLocaleString("en")} of ` : "";
    const count = some + counted(this.rows.length);
    if (this.runs.length < 2 || !this.scores.length) return count;
    if (!this.scores[this.column].comparable) return `${count}. The runs have different versions of this score.`;
    const differences = this.shown.map((row) => this.differenceOf(row)).filter((value) => value !== null);
    const [better, worse] = [1, -1].map((sign) => differences.filter((value) => sign * value > 1e-9).length);
    return `${count} · B: ${better} better, ${worse} worse, ${differences.length - better - worse} equal`;
  }

  draw() {
    const { scrollTop, clientHeight } = byId("list");
    const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - 8, 0);
    const end = Math.min(Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + 8, this.shown.length);
    for (const [place, element] of this.elements) {
      if (place >= first && place < end) continue;
      element.remove();
      this.elements.delete(place);
    }
    // From the last, so that the document's order, which the tab key follows, is the list's.
    for (let place = end - 1; place >= first; place--) {
      if (!this.elements.has(place)) {
        this.elements.set(place, byId("rows").insertBefore(this.rowElement(place), this.elements.get(place + 1) ?? null));
      }
      this.elements.get(place).ariaCurrent = this.shown[place] === this.chosen ? "true" : null;
    }
  }

  rowElement(place) {
    const [row, score, paired] = [this.shown[place], this.scores[this.column], this.runs.length > 1];
    const link = Object.assign(document.createElement("a"), { className: "row" });
    link.href = `#${new URLSearchParams({ scene: row.id })}`;
    Object.assign(link.style, { top: `${place * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` });
    link.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.onPick(row);
    };
    const head = addElement(link, "div");
    addElement(head, "bdi", "id", row.id).title = row.id;
    const values = this.valuesOf(row);
    if (score && paired) {
      const difference = this.differenceOf(row);
      const colour = difference > 1e-9 ? "good" : difference < -1e-9 ? "bad" : "quiet";
      addElement(head, "b", `n ${colour}`, row.unlike ? "other scene" : formatted(difference, score, true));
    } else if (score) addElement(head, "b", "n", formatted(values[0], score));
    row.runs.forEach((outcome, run) => {
      const line = addElement(link, "div");
      addLetter(line, run, this.runs);
      const why = addElement(line, "span", paired ? "why" : "why only", outcome?.why ?? "not in this run");
      why.title = why.textContent;
      why.classList.toggle("bad", outcome?.status === "failed");
      if (score && paired) addElement(line, "span", "n each", formatted(values[run], score));
    });
    return link;
  }

  mark(row) {
    this.chosen = row;
    const [list, top] = [byId("list"), ROW_HEIGHT * this.shown.indexOf(row)];
    if (top >= 0) list.scrollTop = Math.min(Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight), top);
    this.draw();
  }

  // What a reader may well open next: the row below, and those in sight that are slow to read.
  likelyNext() {
    const { scrollTop, clientHeight } = byId("list");
    const inSight = this.shown.slice(Math.floor(scrollTop / ROW_HEIGHT), Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT));
    return [this.beside(1), ...inSight.filter((row) => row.slow && row !== this.chosen)].filter(Boolean);
  }

  // The row that many places from the chosen one, if there is one.
  beside(places) {
    return this.shown[this.shown.indexOf(this.chosen) + places];
  }
}
