
// The page of `graphkiln inspect --html`. Text from the model only ever becomes text nodes.

const MOST_LISTED = 200, LINES_PER_CHUNK = 200, LONGEST_LABEL = 29;
const byId = id => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const link = (text, click) => html("button", { class: "link", click }, text);
const shorten = text => text.length > LONGEST_LABEL ? "\u2026" + text.slice(1 - LONGEST_LABEL) : text;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const packed = Uint8Array.from(atob(byId("data").textContent), character => character.charCodeAt(0));
const model = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
const nodes = model.nodes;
for (const node of nodes) Object.assign(node, { path: node.name.split("/"), users: [], kernels: [] });
nodes.forEach((node, id) => node.inputs.forEach(input => nodes[input].users.push(id)));
model.kernels.forEach((kernel, number) => kernel.nodes.forEach(id => nodes[id].kernels.push(number)));

let scope = [], zoom = 1;
const isPort = node => node.op === "Input" || node.op === "Output";
const isInside = (node, path) => node.path.length > path.length && path.every((part, i) => node.path[i] === part);

// The boxes of the open scope: its own nodes, its scopes, and the nodes outside it that feed them.
function boxesOfScope() {
  const boxes = new Map(), boxOf = new Map(), sizes = new Map();
  const place = (id, key, details) => {
    if (!boxes.has(key)) boxes.set(key, { ...details, ids: [], sources: new Set(), targets: new Set(), data: new Set() });
    boxes.get(key).ids.push(id);
    boxOf.set(id, boxes.get(key));
  };
  const inside = [...nodes.keys()].filter(id => isInside(nodes[id], scope));
  const partOf = id => nodes[id].path.length > scope.length + 1 ? nodes[id].path[scope.length] : null;
  for (const id of inside) sizes.set(partOf(id), (sizes.get(partOf(id)) ?? 0) + 1);
  for (const id of inside) {
    const part = partOf(id), label = nodes[id].path.slice(scope.length).join("/");
    if (part !== null && sizes.get(part) > 1) place(id, part, { kind: "scope", label: part });
    else place(id, id, { kind: isPort(nodes[id]) ? "port" : "node", label });
  }
  for (const id of inside) {
    for (const source of [...nodes[id].inputs, ...nodes[id].controls]) {
      if (!boxOf.has(source)) place(source, source, { kind: "outside", label: nodes[source].name });
      const [from, to] = [boxOf.get(source), boxOf.get(id)];
      if (from === to) continue;
      from.targets.add(to);
      to.sources.add(from);
      if (nodes[id].inputs.includes(source)) to.data.add(from);
    }
  }
  return [...boxes.values()];
}

function drawBox(box, chosen) {
  const isScope = box.kind === "scope", last = nodes[box.ids.at(-1)];
  const kernels = [...new Set(box.ids.flatMap(id => nodes[id].kernels))];
  const fused = kernels.length === 1 ? `, kernel ${kernels[0]}` : kernels.length ? `, ${counted(kernels.length, "kernel")}` : "";
  const shares = chosen !== undefined && nodes[chosen].kernels.some(number => kernels.includes(number));
  const lines = [box.label + (isScope ? "/" : ""), (isScope ? counted(box.ids.length, "node") : last.op) + fused, last.types[0] ?? ""];
  const click = () => isScope ? open([...scope, box.label]) : choose(box.ids[0]);
  return svg("g", {
    class: `box ${box.kind} ${shares ? "fused" : ""} ${box.ids.includes(chosen) ? "chosen" : ""}`,
    transform: `translate(${box.x},${box.y})`, tabindex: 0, role: "button", click,
    keydown: event => event.key === "Enter" && click(),
  }, svg("title", {}, lines.join("\n")), svg("rect", { width: BOX.width, height: BOX.height, rx: isScope ? 14 : 4 }),
  lines.map((line, i) => svg("text", { x: BOX.width / 2, y: 17 + 15 * i, class: i ? "note" : "name" }, shorten(line))));
}

function drawScope(chosen) {
  const boxes = boxesOfScope(), { width, height } = layOut(boxes);
  const arrow = svg("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 7, markerHeight: 7, orient: "auto" },
    svg("path", { d: "M0,0 L8,4 L0,8 z", fill: "gray" }));
  const edges = boxes.flatMap(to => [...to.sources].map(
    from => svg("path", { class: to.data.has(from) ? "edge" : "edge control", d: edgePath(from, to) })));
  byId("canvas").replaceChildren(
    svg("svg", { viewBox: `0 0 ${width} ${height}`, width: width * zoom }, arrow, edges, boxes.map(box => drawBox(box, chosen))));
  const steps = scope.flatMap((part, i) => [" / ", link(part, () => open(scope.slice(0, i + 1)))]);
  byId("path").replaceChildren(link("model", () => open([])), ...steps);
}

function open(path) {
  scope = path;
  drawScope();
  const canvas = byId("canvas");
  canvas.scrollTo((canvas.scrollWidth - canvas.clientWidth) / 2, 0);
}

const nodeLinks = ids => [
  ...ids.slice(0, MOST_LISTED).map(id => link(nodes[id].name, () => choose(id))),
  ...ids.length > MOST_LISTED ? [html("p", {}, `and ${ids.length - MOST_LISTED} more`)] : [],
];

function choose(id) {
  const node = nodes[id], part = (title, items) => items.length ? [html("h3", {}, title), ...items] : [];
  showTab("graph");
  scope = node.path.slice(0, -1);
  while (scope.length && !nodes.some(other => other !== node && isInside(other, scope))) scope.pop();
  drawScope(id);
  document.querySelector(".chosen").scrollIntoView({ block: "nearest", inline: "nearest" });
  byId("details").replaceChildren(
    html("h2", {}, node.name), html("p", {}, node.op),
    ...part("Results", node.types.map(type => html("p", {}, type))),
    ...part("Attributes", Object.entries(node.attrs).map(([name, value]) => html("p", {}, `${name} = ${value}`))),
    ...part("Inputs", nodeLinks(node.inputs)), ...part("Runs after", nodeLinks(node.controls)), ...part("Used by", nodeLinks(node.users)),
    ...node.kernels.slice(0, MOST_LISTED).flatMap(number => part(`Kernel ${number}`, nodeLinks(model.kernels[number].nodes))));
}

function search() {
  const wanted = byId("search").value.trim().toLowerCase();
  const matches = id => wanted ? `${nodes[id].name}\n${nodes[id].op}`.toLowerCase().includes(wanted)
    : isPort(nodes[id]) && !nodes[id].name.startsWith("@");
  const ids = [...nodes.keys()].filter(matches);
  const hint = wanted ? [] : [html("p", {}, "Click a rounded box to open that name scope, and a node for its details.")];
  byId("details").replaceChildren(...hint, html("h3", {}, wanted ? counted(ids.length, "node") : "Inputs and outputs"), ...nodeLinks(ids));
}

function showStage(number) {
  const lines = model.stages.slice(0, number + 1).findLast(([, text]) => text)[1].split("\n");
  const chunks = Array.from({ length: Math.ceil(lines.length / LINES_PER_CHUNK) },
    (_, i) => html("div", {}, lines.slice(i * LINES_PER_CHUNK, (i + 1) * LINES_PER_CHUNK).join("\n")));
  byId("ir").replaceChildren(...chunks);
  [...byId("stages").children].forEach((button, i) => button.setAttribute("aria-pressed", i === number));
}

const TABS = { graph: "Graph", kernels: "Kernels", passes: "IR after each pass" };
function showTab(shown) {
  Object.keys(TABS).forEach((name, i) => {
    byId(`${name}-view`).hidden = name !== shown;
    byId("tabs").children[i].setAttribute("aria-pressed", name === shown);
  });
}

document.title = byId("title").textContent = model.title;
byId("summary").textContent = `${model.format}, ${counted(nodes.length, "node")}, ${counted(model.kernels.length, "kernel")}`;
Object.assign(byId("problem"), { hidden: !model.problem, textContent: `Compilation stops: ${model.problem}` });
fill(byId("tabs"), {}, Object.entries(TABS).map(([name, title]) => [html("button", { click: () => showTab(name) }, title), " "]));
fill(byId("kernels"), {}, model.kernels.map((kernel, number) => html("tr", {},
  html("td", {}, String(number)), html("td", {}, kernel.types.join(", ")),
  html("td", {}, Object.entries(kernel.ops).map(([name, count]) => count > 1 ? `${name} \u00d7${count}` : name).join(", ")),
  html("td", {}, nodeLinks(kernel.nodes)))));
fill(byId("stages"), {}, model.stages.map(([name, text], number) =>
  html("button", { class: text ? "" : "same", click: () => showStage(number) }, text ? name : `${name} (no change)`)));
for (const [id, factor] of [["smaller", 0.8], ["larger", 1.25]]) {
  byId(id).addEventListener("click", () => {
    const drawing = byId("canvas").firstChild;
    zoom *= factor;
    drawing.setAttribute("width", drawing.viewBox.baseVal.width * zoom);
  });
}
byId("search").addEventListener("input", search);

// Many models keep everything under one name, which is not worth a view of its own.
function firstScope(path) {
  const parts = new Set(nodes.filter(node => !isPort(node) && isInside(node, path) && node.path.length > path.length + 1)
    .map(node => node.path[path.length]));
  const own = nodes.filter(node => !isPort(node) && isInside(node, path) && node.path.length === path.length + 1);
  return parts.size === 1 && own.length <= 2 && nodes.length > 30 ? firstScope([...path, ...parts]) : path;
}

showTab(location.hash.slice(1) in TABS ? location.hash.slice(1) : "graph");
showStage(0);
search();
open(firstScope([]));
