"use strict";
// Whatever comes from the model is set as text, and never as markup.
const byId = (id) => document.getElementById(id);
const [main, details, graph] = ["main", "aside", "#graph"].map((s) => document.querySelector(s));
const { width, height } = graph.viewBox.baseVal;
const filters = [...document.querySelectorAll("nav button")];
const nodes = [...graph.querySelectorAll(".box")].map((box, index) => ({
  ...JSON.parse(box.dataset.node),
  box,
  wire: byId("wires").children[index],
  top: box.transform.baseVal[0].matrix.f,
  users: [],
}));
for (const node of nodes) {
  node.sources = node.sources.map((index) => nodes[index]);
  for (const source of node.sources) source.users.push(node);
  node.box.onclick = () => choose(node);
}
let matches = [];
let position = 0;
let zoom = 1;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function link(node) {
  return Object.assign(element("button", node.title), { onclick: () => visit(node) });
}

function choose(node) {
  for (const each of graph.querySelectorAll(".chosen")) each.classList.remove("chosen");
  details.hidden = !node;
  if (!node) return;
  for (const each of [node.box, node.wire]) each.classList.add("chosen");
  const rows = [...node.facts, ["From", ...node.sources.map(link)], ["To", ...node.users.map(link)]]
    .filter((row) => row.length > 1)
    .flatMap(([key, ...values]) => [element("dt", key), element("dd", ...values)]);
  details.replaceChildren(element("h2", node.title), element("dl", ...rows));
}

function visit(node) {
  choose(node);
  node.box.scrollIntoView({ block: "center", inline: "center" });
}

function step(by) {
  if (!matches.length) return;
  position = (position + by + matches.length) % matches.length;
  byId("count").value = `${position + 1} of ${matches.length}`;
  visit(matches[position]);
}

function filter(isMatch, button) {
  for (const each of filters) each.classList.toggle("chosen", each === button);
  for (const node of nodes) node.box.classList.toggle("dim", Boolean(isMatch) && !isMatch(node));
  matches = isMatch ? nodes.filter(isMatch).sort((a, b) => a.top - b.top) : [];
  position = 0;
  byId("count").value = isMatch ? "No match" : "";
  choose(null);
  step(0);
}

for (const button of filters) {
  button.onclick = () => {
    if (button.classList.contains("chosen")) return step(1);
    byId("search").value = "";
    filter((node) => node.box.classList.contains(button.dataset.key), button);
  };
}
byId("search").oninput = ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  filter(wanted && ((node) => `${node.title}\n${node.facts[0][1]}`.toLowerCase().includes(wanted)));
};
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
main.onclick = ({ target }) => target.closest(".box") || choose(null);
document.onkeydown = ({ key, shiftKey, target }) => {
  if (key === "Enter" && target.tagName !== "BUTTON") step(shiftKey ? -1 : 1);
  if (key === "Escape") filter((byId("search").value = ""));
};

function showWindow() {
  byId("window").setAttribute("y", main.scrollTop / zoom);
  byId("window").setAttribute("height", main.clientHeight / zoom);
}

function centreOn(y) {
  main.scrollTop = y * zoom - main.clientHeight / 2;
  main.scrollLeft = (main.scrollWidth - main.clientWidth) / 2;
  showWindow();
}

function zoomBy(factor) {
  const middle = (main.scrollTop + main.clientHeight / 2) / zoom;
  zoom = Math.min(Math.max(zoom * factor, 1 / 32), 2);
  graph.setAttribute("width", width * zoom);
  graph.setAttribute("height", height * zoom);
  centreOn(middle);
}

byId("smaller").onclick = () => zoomBy(Math.SQRT1_2);
byId("larger").onclick = () => zoomBy(Math.SQRT2);
byId("overview").onpointerdown = byId("overview").onpointermove = (event) => {
  const area = byId("overview").getBoundingClientRect();
  if (event.buttons) centreOn(((event.clientY - area.top) / area.height) * height);
};
main.onscroll = window.onresize = showWindow;
centreOn(0);
