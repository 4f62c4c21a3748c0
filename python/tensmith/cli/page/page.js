// The page's behaviour. What is chosen is kept in the address, as #kernel3 or #vertex17, so every
// choice is a link and the browser's Back works. Names only ever become text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const { vertices, tensors, kernels, sources, tables } = JSON.parse(byId("data").textContent);
const canvas = byId("canvas");
const search = byId("search");

for (const tensor of tensors) tensor.readers = [];
for (const kernel of kernels) kernel.members = [];
vertices.forEach((vertex, index) => {
  for (const number of vertex.reads) tensors[number].readers.push(index);
  for (const number of vertex.writes) tensors[number].writer = index;
  for (const number of vertex.kernels) kernels[number].members.push(index);
});

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(key, value);
  }
  element.append(...children);
  return element;
}

function mark(name, elements) {
  for (const element of document.querySelectorAll(`.${name}`)) element.classList.remove(name);
  for (const element of elements) element?.classList.add(name);
}

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

// ---- The camera ----

const whole = byId("scene").getBBox();
const MARGIN = 24;
const READABLE = 0.65;
const view = { x: 0, y: 0, scale: 1 }; // x and y are the point of the graph that is in the middle.
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
let flight = 0;

function scaleToFit(box) {
  const across = (canvas.clientWidth - 2 * MARGIN) / box.width;
  return Math.min(across, (canvas.clientHeight - 2 * MARGIN) / box.height, 1);
}

function look({ x, y, scale } = view) {
  view.scale = scale;
  view.x = clamp(x, whole.x, whole.x + whole.width);
  view.y = clamp(y, whole.y, whole.y + whole.height);
  const left = canvas.clientWidth / 2 - view.x * scale;
  const top = canvas.clientHeight / 2 - view.y * scale;
  byId("camera").setAttribute("transform", `translate(${left} ${top}) scale(${scale})`);
}

function flyTo(goal) {
  cancelAnimationFrame(flight);
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return look(goal);
  const from = { ...view };
  const start = performance.now();
  const step = () => {
    const done = 1 - (1 - Math.min((performance.now() - start) / 280, 1)) ** 3;
    const between = (key) => from[key] + (goal[key] - from[key]) * done;
    look({ x: between("x"), y: between("y"), scale: between("scale") });
    if (done < 1) flight = requestAnimationFrame(step);
  };
  step();
}

const centred = (box, scale) => ({ x: box.x + box.width / 2, y: box.y + box.height / 2, scale });
const fit = () => flyTo(centred(whole, scaleToFit(whole)));

// A small graph opens whole, and a large one at its top, at a size that can be read.
function lookAtStart() {
  if (scaleToFit(whole) >= READABLE) return look(centred(whole, scaleToFit(whole)));
  const scale = Math.max(scaleToFit({ width: whole.width, height: 1 }), READABLE);
  const first = canvas.querySelector(".input, .vertex").getBBox();
  const { x } = centred(whole.width * scale > canvas.clientWidth ? first : whole);
  look({ x, y: whole.y + (canvas.clientHeight / 2 - MARGIN) / scale, scale });
}

function pan(right, down) {
  cancelAnimationFrame(flight);
  look({ x: view.x + right / view.scale, y: view.y + down / view.scale, scale: view.scale });
}

// The point under the pointer, or else the middle, stays where it is.
function zoom(factor, pointer) {
  cancelAnimationFrame(flight);
  const frame = canvas.getBoundingClientRect();
  const right = pointer ? pointer.clientX - frame.left - frame.width / 2 : 0;
  const down = pointer ? pointer.clientY - frame.top - frame.height / 2 : 0;
  const scale = clamp(view.scale * factor, Math.min(scaleToFit(whole), 0.2), 4);
  const shift = 1 / view.scale - 1 / scale;
  look({ x: view.x + right * shift, y: view.y + down * shift, scale });
}

// Moves only if the element is out of sight, or too small to read.
function reveal(element) {
  const seen = element.getBoundingClientRect();
  const frame = canvas.getBoundingClientRect();
  const isInside = seen.left >= frame.left && seen.right <= frame.right &&
    seen.top >= frame.top && seen.bottom <= frame.bottom;
  if (isInside && view.scale >= READABLE) return;
  const box = element.getBBox();
  const wanted = view.scale < READABLE ? 1 : view.scale;
  const fitting = scaleToFit(box);
  flyTo(centred(box, fitting < 1 ? clamp(fitting, READABLE, wanted) : wanted));
}

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const unit = event.deltaMode ? 20 : 1;
  if (event.ctrlKey || event.metaKey) {
    zoom(Math.exp(-clamp(event.deltaY * unit, -30, 30) / 100), event);
  } else {
    pan(event.deltaX * unit, event.deltaY * unit);
  }
}, { passive: false });

const pointers = new Map();
let dragged = 0;

canvas.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  if (!pointers.size) dragged = 0;
  pointers.set(event.pointerId, event);
});

addEventListener("pointermove", (event) => {
  const last = pointers.get(event.pointerId);
  if (!last) return;
  const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  const other = [...pointers.values()].find((pointer) => pointer !== last);
  pointers.set(event.pointerId, event);
  dragged += apart(event, last);
  if (other) zoom(apart(event, other) / (apart(last, other) || 1), other);
  else pan(last.clientX - event.clientX, last.clientY - event.clientY);
});

for (const type of ["pointerup", "pointercancel"]) {
  addEventListener(type, (event) => pointers.delete(event.pointerId));
}

canvas.addEventListener("click", (event) => {
  if (dragged > 4) return;
  location.hash = event.target.closest(".vertex, .frame")?.id.replace("frame", "kernel") ?? "";
});

// ---- Rows ----

function row(target, style, title, aside, below) {
  const parts = [make("b", {}, title), make("span", {}, aside)];
  if (below) parts.push(make("small", { title: below }, make("bdi", {}, below)));
  return make(target ? "a" : "div", { class: "row", href: target && `#${target}`, style }, ...parts);
}

function withOperations(link, operations) {
  link.firstChild.append(" ", make("span", { title: operations }, operations));
  return link;
}

function kernelRow(index) {
  const { style, title, time, operations, place } = kernels[index];
  const filled = `${style};--fill:calc(var(--heat)*100%)`;
  return withOperations(row(`kernel${index}`, filled, title, time, place), operations);
}

function vertexRow(index) {
  const { operator, role, name, home, shown, writes, reads } = vertices[index];
  const aside = shown ? tensors[writes[0] ?? reads[0]]?.type : "folded away";
  return row(`vertex${index}`, kernels[home]?.style, operator || role, aside ?? "", name);
}

function tensorRow(number, neighbour) {
  const { name, type } = tensors[number];
  const vertex = vertices[neighbour];
  const title = vertex ? vertex.operator || vertex.role : "weight";
  return row(vertex && `vertex${neighbour}`, kernels[vertex?.home]?.style, title, type, name);
}

// ---- Details ----

const section = (title, parts) => (parts.length ? [make("h3", {}, title), ...parts] : []);
const paragraph = (text) => make("p", {}, text);

function facts(pairs) {
  const entries = pairs.flatMap(([key, value]) => [make("dt", {}, key), make("dd", {}, value)]);
  return make("dl", {}, ...entries);
}

const KEYWORDS = /^(static|void|const|for|if|else|while|return|bool|char|u?int\w*|tsm_[a-z]+\d+)$/;

function highlighted(source) {
  const words = source.split(/(\w+)/);
  return make("pre", {}, ...words.map((word, i) => {
    const isCall = i % 2 && words[i + 1].startsWith("(");
    const kind = KEYWORDS.test(word) ? "keyword" : /^\d/.test(word) ? "number" : isCall && "call";
    return kind ? make("span", { class: kind }, word) : word;
  }));
}

function familyRows() {
  const families = [];
  kernels.forEach(({ family, share }, index) => {
    const total = (families[family] ??= { share: 0, count: 0, slowest: index });
    total.share += share;
    total.count += 1;
    if (share > kernels[total.slowest].share) total.slowest = index;
  });
  return families.sort((a, b) => b.share - a.share).slice(0, 12).map((total) => {
    const { style, kind, operations } = kernels[total.slowest];
    const filled = `${style};--fill:${percent(total.share)}`;
    const link = row(`kernel${total.slowest}`, filled, `${total.count} × ${kind}`, percent(total.share));
    return withOperations(link, operations);
  });
}

function overview() {
  const hidden = vertices.filter((vertex) => !vertex.shown).length;
  const legend = [
    kernels.length && "A frame is one kernel. Kernels that do the same operations share a colour. " +
      "A dashed node was absorbed: it became strides, or a rewrite merged it into a later one.",
    "A node shows its result's type, and those of the weights and constants (◆) that it reads.",
    hidden && `Left out: ${counted(hidden, "node")} that no run computes, such as constants and ` +
      "arithmetic on shapes. Search finds those too.",
  ];
  const keys = [
    ["Drag, scroll", "Pan"],
    ["Pinch, Ctrl+scroll, + −", "Zoom"],
    ["← →", "The kernel before or after"],
    ["/, Enter", "Search, and go to the next match"],
    ["Esc", "Come back here"],
  ];
  return [
    ...section("Where the time goes", familyRows()),
    ...tables.flatMap(([title, pairs]) => section(title, [facts(pairs)])),
    ...section("The drawing", [...legend.filter(Boolean).map(paragraph), facts(keys)]),
  ];
}

function kernelDetails(kernel) {
  const isLoop = kernel.kind === "fused" || kernel.kind === "copy";
  const source = sources[kernel.source];
  const note = source
    ? `The ${kernel.kind} is the library's own. This loop takes its result:`
    : `None: the ${kernel.kind} is the library's own, and no loop follows it.`;
  return [
    make("h2", {}, kernel.title),
    make("p", { class: "name" }, kernel.operations),
    facts(kernel.facts),
    ...section(counted(kernel.members.length, "node"), kernel.members.map(vertexRow)),
    ...section("Generated source", [
      ...(isLoop && source ? [] : [paragraph(note)]),
      ...(source ? [highlighted(source)] : []),
    ]),
  ];
}

function vertexDetails(vertex) {
  let note = "";
  if (!vertex.shown) note = "No run computes it: it is constant, follows from shapes, or is unused.";
  else if (vertex.absorbed) note = "It became strides, or a rewrite merged it into a later node.";
  else if (vertex.role === "node" && kernels.length && !vertex.kernels.length) note = "It needs no kernel.";
  const readers = vertex.writes.flatMap((number) =>
    tensors[number].readers.map((reader) => tensorRow(number, reader)));
  return [
    make("h2", {}, vertex.operator || vertex.role),
    make("p", { class: "name" }, vertex.name),
    ...(note ? [paragraph(note)] : []),
    ...section(vertex.absorbed ? "Absorbed by" : "Computed by", vertex.kernels.map(kernelRow)),
    ...section("Reads", vertex.reads.map((number) => tensorRow(number, tensors[number].writer))),
    ...section("Read by", readers),
  ];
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
  const matches = (...texts) => words.every((word) => texts.join("\n").toLowerCase().includes(word));
  const foundKernels = [...kernels.keys()].filter((index) =>
    matches(kernels[index].title, kernels[index].operations, kernels[index].place));
  if (isPressed("sort")) foundKernels.sort((a, b) => kernels[b].share - kernels[a].share);
  const foundVertices = [...vertices.keys()].filter((index) => {
    const { name, operator, reads, writes, shown } = vertices[index];
    if (!words.length) return shown && !kernels.length;
    const weights = reads.filter((number) => tensors[number].writer === undefined);
    return matches(name, operator, ...[...writes, ...weights].map((number) => tensors[number].name));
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
