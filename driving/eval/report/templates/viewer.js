{% include "player.js" %}

{% include "viewer_list.js" %}

{% include "viewer_scene.js" %}

// The viewer's page: the list beside the chosen scene. The address keeps the scene, the step and the filters.
function byId(id) {
  return document.getElementById(id);
}

async function fetched(path) {
  const response = await fetch(path).catch(() => {
    throw new Error("The viewer has stopped. Start it again with driving view.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function addLetter(parent, run, runs) {
  if (runs.length > 1) addElement(parent, "span", run ? "letter second" : "letter", "AB"[run]);
}

function showRuns({ runs, scores, mode }) {
  document.title = `${runs.map((run) => run.planner).join(" and ")} · driving view`;
  runs.forEach((run, index) => {
    const line = addElement(byId("runs"), "div");
    addLetter(line, index, runs);
    addElement(addElement(line, "b"), "bdi", "", run.planner);
    const means = scores.map((score, column) => `${score.label} ${formatted(run.means[column], score)}`);
    addElement(line, "span", "quiet", [run.name, mode, counted(run.scenes), ...means].join(" · "));
  });
}

function start(content) {
  showRuns(content);
  let timer;
  const writeAddress = () => {
    timer = undefined;
    const place = scene.row ? { scene: scene.row.id, step: scene.step } : {};
    history.replaceState(null, "", `#${new URLSearchParams({ ...place, ...list.filters() })}`);
  };
  // Browsers limit how often a page may change its address.
  const keepAddress = () => (timer ??= setTimeout(writeAddress, 350));
  const scene = new ScenePane(content, keepAddress, () => list.likelyNext());
  const open = (row, step = 0) => {
    list.mark(row);
    scene.open(row, step);
  };
  const list = new SceneList(content, keepAddress, (row) => {
    open(row);
    if (matchMedia("(max-width: 760px)").matches) scene.scrollIntoView();
  });
  const followAddress = (address) => {
    const wanted = new URLSearchParams(new URL(address).hash.slice(1));
    list.setFilters(wanted);
    const id = wanted.get("scene");
    const row = id === null ? list.shown[0] : content.rows.find((row) => row.id === id);
    if (row) open(row, Math.min(Math.max(parseInt(wanted.get("step")) || 0, -1e6), 1e6));
    else scene.showProblem(id === null ? "No scene passes these filters." : `There is no scene ${id} here. Pick one from the list.`);
  };
  // The event has the address that was asked for, which the timer may have overwritten since.
  addEventListener("hashchange", (event) => followAddress(event.newURL));
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, input:not([type=range])")) return;
    const row = list.beside({ j: 1, k: -1 }[event.key]);
    if (row) open(row);
  });
  followAddress(location.href);
}

fetched("list").then(start, (error) => addElement(byId("messages"), "p", "problem", error.message));
