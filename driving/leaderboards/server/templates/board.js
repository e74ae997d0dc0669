// Keeps the chosen entries in the links that sort and page. Without it, a search still keeps them.
const form = document.getElementById("pair");

function withChoice(address) {
  const url = new URL(address), fields = new FormData(form);
  for (const name of ["entry", "columns"]) {
    url.searchParams.delete(name);
    for (const value of fields.getAll(name)) url.searchParams.append(name, value);
  }
  return url.href;
}

function update() {
  const count = new FormData(form).getAll("entry").length;
  for (const link of form.querySelectorAll("th a, .pager a")) link.href = withChoice(link.href);
  document.getElementById("compare").disabled = count !== 2;
  document.getElementById("hint").textContent =
    count > 2 ? `${count} chosen: untick ${count - 2}` : ["Tick two entries", "Tick one more", ""][count];
}

form.addEventListener("change", update);
addEventListener("pageshow", update);

// A narrow page shows the column that it is sorted by.
const sorted = form.querySelector("th[aria-sort]"), ranking = form.querySelector(".wide");
if (sorted) ranking.scrollLeft = sorted.getBoundingClientRect().right - ranking.getBoundingClientRect().right + 12;
