// Makes the rows of lists, and what the side panel says. Names only ever become text nodes.

const { vertices, tensors, kernels, sources, tables } = JSON.parse(byId("data").textContent);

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

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

// ---- Rows ----

function row(target, style, title, aside, below) {
  const parts = [make("b", {}, title), make("span", {}, aside)];
  if (below) parts.push(make("small", { title: below }, make("bdi", {}, below)));
  const href = target && `#${target}`;
  return make(href ? "a" : "div", { class: "row", href, style }, ...parts);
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
    const title = `${total.count} × ${kind}`;
    const link = row(`kernel${total.slowest}`, filled, title, percent(total.share));
    return withOperations(link, operations);
  });
}

function overview() {
  const hidden = vertices.filter((vertex) => !vertex.shown).length;
  const legend = [
    kernels.length && "A frame is one kernel. Kernels that do the same operations share a colour. " +
      "A dashed node became strides, or a rewrite merged it into a later one.",
    "A node shows its result's type, and those of the weights (◆) that it reads.",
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

function remark(vertex) {
  if (!vertex.shown) return "No run computes it: it is constant, unused, or known from shapes.";
  if (vertex.absorbed) return "It became strides, or a rewrite merged it into a later node.";
  const isFree = vertex.role === "node" && kernels.length && !vertex.kernels.length;
  return isFree ? "It needs no kernel." : "";
}

function vertexDetails(vertex) {
  const note = remark(vertex);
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
