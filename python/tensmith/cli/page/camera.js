// Pans and zooms the drawing. The page's three scripts run as one, and this is the first.
"use strict";

const byId = (id) => document.getElementById(id);
const canvas = byId("canvas");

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
