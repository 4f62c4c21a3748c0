// Choosing and searching. What is chosen is kept in the address, as #kernel3 or #vertex17, so every
// choice is a link and the browser's Back works.

const search = byId("search");

function mark(name, elements) {
  for (const element of document.querySelectorAll(`.${name}`)) element.classList.remove(name);
  for (const element of elements) element?.classList.add(name);
}

// ---- Choosing ----

function chosen() {
  const [, kind, digits] = location.hash.match(/^#(kernel|vertex)(\d+)$/) ?? [];
  const index = Number(digits);
  const kernel = kind === "kernel" ? kernels[index] : undefined;
  return { index, kernel, vertex: kind === "vertex" ? vertices[index] : undefined };
}

function markChoice() {
  const { index, kernel, vertex } = chosen();
  const members = new Set(kernel?.members ?? (vertex ? [index] : []));
  const edges = [...canvas.querySelectorAll(".edge")].filter(({ dataset }) =>
    members.has(Number(dataset.from)) !== members.has(Number(dataset.to)));
  const targets = [location.hash, ...(vertex?.kernels ?? []).map((number) => `#kernel${number}`)];
  const links = [...document.querySelectorAll("#list a, #timeline a")].filter((link) =>
    targets.includes(link.hash));
  const drawn = kernel ? byId(`frame${index}`) : vertex && byId(`vertex${index}`);
  const boxes = [...members].map((member) => byId(`vertex${member}`));
  mark("chosen", [drawn, ...edges, ...links]);
  mark("member", boxes);
  byId("list").querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
  return drawn ?? boxes[0];
}

function showChoice() {
  const { kernel, vertex } = chosen();
  const details = kernel ? kernelDetails(kernel) : vertex ? vertexDetails(vertex) : overview();
  byId("details").replaceChildren(...details);
  byId("details").scrollTop = 0;
  const drawn = markChoice();
  if (drawn) reveal(drawn);
}

// Goes to a neighbour of the chosen link in the list.
function step(direction) {
  const links = [...byId("list").querySelectorAll("a")];
  let at = links.findIndex((link) => link.hash === location.hash);
  if (at < 0) at = links.findIndex((link) => link.classList.contains("chosen"));
  const next = links.at(at < 0 && direction < 0 ? -1 : (at + direction) % links.length);
  if (next) location.hash = next.hash;
}

// ---- The list ----

const MOST_MATCHES = 300;
const isPressed = (id) => byId(id).getAttribute("aria-pressed") === "true";

function showList() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (...texts) => words.every((word) => texts.join().toLowerCase().includes(word));
  const foundKernels = [...kernels.keys()].filter((index) =>
    matches(kernels[index].title, kernels[index].operations, kernels[index].place));
  if (isPressed("sort")) foundKernels.sort((a, b) => kernels[b].share - kernels[a].share);
  const foundVertices = [...vertices.keys()].filter((index) => {
    const { name, operator, reads, writes, shown } = vertices[index];
    if (!words.length) return shown && !kernels.length;
    const weights = reads.filter((number) => tensors[number].writer === undefined);
    return matches(name, operator, [...writes, ...weights].map((number) => tensors[number].name));
  }).sort((a, b) => vertices[b].shown - vertices[a].shown);

  const listed = words.length ? foundVertices.slice(0, MOST_MATCHES) : foundVertices;
  byId("list").replaceChildren(...foundKernels.map(kernelRow), ...listed.map(vertexRow));
  const counts = [[foundKernels.length, "kernel"], [foundVertices.length, "node"]];
  const summary = counts.filter(([count]) => count).map((pair) => counted(...pair)).join(", ");
  byId("count").textContent = summary || "Nothing found";
  canvas.classList.toggle("searching", words.length > 0);
  mark("found", [
    ...foundKernels.map((index) => byId(`frame${index}`)),
    ...[...foundVertices, ...foundKernels.flatMap((index) => kernels[index].members)]
      .map((index) => byId(`vertex${index}`)),
  ]);
  markChoice();
}

// ---- Controls ----

function onToggle(id, action) {
  byId(id).hidden = !kernels.length;
  byId(id).addEventListener("click", () => {
    byId(id).setAttribute("aria-pressed", !isPressed(id));
    action();
  });
}

function clear() {
  search.value = "";
  search.blur();
  location.hash = "";
  showList();
}

const KEYS = new Map([
  ["/", () => search.select()],
  ["+", () => zoom(1.3)],
  ["=", () => zoom(1.3)],
  ["-", () => zoom(1 / 1.3)],
  ["0", fit],
  ["ArrowLeft", () => step(-1)],
  ["ArrowRight", () => step(1)],
  ["ArrowUp", () => pan(0, -80)],
  ["ArrowDown", () => pan(0, 80)],
  ["Escape", clear],
]);
const SEARCH_KEYS = new Map([
  ["Enter", (event) => step(event.shiftKey ? -1 : 1)],
  ["ArrowUp", () => step(-1)],
  ["ArrowDown", () => step(1)],
  ["Escape", clear],
]);

addEventListener("keydown", (event) => {
  const action = (event.target === search ? SEARCH_KEYS : KEYS).get(event.key);
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(event);
});
canvas.addEventListener("click", (event) => {
  if (dragged > 4) return;
  location.hash = event.target.closest(".vertex, .frame")?.id.replace("frame", "kernel") ?? "";
});
addEventListener("hashchange", showChoice);
addEventListener("resize", () => look());
search.addEventListener("input", showList);
onToggle("sort", () => {
  showList();
  byId("list").scrollTop = 0;
});
onToggle("heat", () => document.body.classList.toggle("by-time"));
byId("zoom-in").addEventListener("click", () => zoom(1.3));
byId("zoom-out").addEventListener("click", () => zoom(1 / 1.3));
byId("fit").addEventListener("click", fit);

byId("timeline").append(...kernels.map(({ style, share, title, time }, index) => make("a", {
  href: `#kernel${index}`,
  style: `${style};flex-grow:${1000 * share}`,
  title: `${title}: ${time}, ${percent(share)}`,
  tabindex: -1,
})));

lookAtStart();
showList();
showChoice();
