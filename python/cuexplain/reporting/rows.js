"use strict";
// Searches the rows in the page and draws their waterfalls. Users' text goes in only as text nodes.
const data = JSON.parse(document.getElementById("row-data").textContent);
const folded = data.ids.map((id) => id.toLowerCase());
const [box, found, matches, waterfalls] = ["find", "found", "matches", "waterfalls"].map((id) =>
  document.getElementById(id),
);
const MOST_LISTED = 24;
const MOST_DRAWN_AT_ONCE = 12;

function element(name, className, ...children) {
  const made = document.createElement(name);
  made.className = className;
  made.append(...children);
  return made;
}

// With enough decimals to tell apart a hundredth of `span`.
function number(value, span, signed) {
  const decimals = Math.min(20, Math.max(0, 2 - Math.floor(Math.log10(span || 1))));
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  const signDisplay = signed ? "exceptZero" : "auto";
  return value.toLocaleString("en-US", { ...digits, signDisplay }).replace("-", "−");
}

function waterfall(row, output) {
  const [base, rest, own] = output.rows[row];
  const steps = own.map(([feature, value, step]) => [
    data.names[feature] + (value === null ? " (no value)" : ` = ${value}`),
    step,
  ]);
  const others = data.names.length - own.length;
  if (others) steps.push([`${others.toLocaleString("en-US")} other features`, rest]);
  const stops = [base];
  for (const [, step] of steps) stops.push(stops.at(-1) + step);
  const low = Math.min(...stops);
  const width = Math.max(...stops) - low || 1;
  const span = Math.max(...steps.map(([, step]) => Math.abs(step)));

  function line(label, from, to, kind, text) {
    const mark = element("i", kind);
    mark.style.marginLeft = `${(98 * (Math.min(from, to) - low)) / width}%`;
    mark.style.width = `${(98 * Math.abs(to - from)) / width}%`;
    const cells = [element("td", "wide", mark), element("td", "number", text)];
    return element("tr", kind, element("th", "", element("bdi", "", label)), ...cells);
  }
  function end(label, at) {
    const text = output.factors ? number(Math.exp(at), Math.exp(at) / 10) : number(at, span);
    return line(label, at, at, "end", text);
  }
  const lines = steps.map(([label, step], place) => {
    const text = output.factors ? `×${number(Math.exp(step), 0.1)}` : number(step, span, true);
    return line(label, stops[place], stops[place + 1], step > 0 ? "up" : "down", text);
  });
  const body = element("tbody", "", end("Base value", base), ...lines, end("Total", stops.at(-1)));
  const scale = element("small", "", output.factors ? "Prediction" : output.scale);
  const caption = element("figcaption", "", element("bdi", "", data.ids[row]), " ", scale);
  return element("figure", "waterfall", caption, element("table", "", body));
}

function draw(rows) {
  waterfalls.replaceChildren(...rows.flatMap((row) => data.outputs.map((o) => waterfall(row, o))));
}

function search() {
  const query = box.value.trim().toLowerCase();
  const exact = [];
  const partial = [];
  folded.forEach((id, row) => id.includes(query) && (id === query ? exact : partial).push(row));
  const rows = exact.concat(partial);
  const buttons = rows.slice(0, MOST_LISTED).map((row) => {
    const button = element("button", "", data.ids[row]);
    button.addEventListener("click", () => draw([row]));
    return button;
  });
  matches.replaceChildren(...buttons);
  const count = `${rows.length.toLocaleString("en-US")} row${rows.length === 1 ? "" : "s"}`;
  const cut = rows.length > MOST_LISTED ? `; the first ${MOST_LISTED} are listed` : "";
  found.textContent = rows.length ? `${count}${cut}.` : "No row has that id.";
  const isFew = !query && rows.length <= MOST_DRAWN_AT_ONCE;
  draw(isFew ? rows : exact.length ? exact.slice(0, MOST_DRAWN_AT_ONCE) : rows.slice(0, 1));
}

box.addEventListener("input", search);
search();
