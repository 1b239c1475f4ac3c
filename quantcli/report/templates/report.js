"use strict";
// Names from the model reach the page only through textContent, never as markup.

const CARDS_AT_FIRST = 12;
const CARDS_AT_A_TIME = 120;
const PLOT = { width: 300, height: 80 }; // the viewBox in the card's template

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function format(value) {
  if (value == null) return "n/a";
  const size = Math.abs(value);
  const isExtreme = size >= 1e6 || (size > 0 && size < 1e-4);
  return isExtreme ? value.toExponential(2) : String(Number(value.toPrecision(4)));
}

function formatShare(share) {
  if (share > 0 && share < 1e-6) return "under 0.0001%";
  return `${Number((100 * share).toPrecision(2))}%`;
}

function showCount(section, shown, total) {
  section.querySelector("output").textContent =
    `${shown.toLocaleString("en")} of ${total.toLocaleString("en")}`;
}

function buildNavigation() {
  const linked = new Set();
  document.querySelectorAll("main > *").forEach((section, index) => {
    const title = section.querySelector("h2")?.firstChild.textContent.trim() ?? "Verdict";
    if (linked.has(title)) return;
    linked.add(title);
    section.id ||= `section-${index}`;
    const link = Object.assign(element("a", title), { href: `#${section.id}` });
    document.querySelector("nav").append(link);
  });
}

async function copy(button) {
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
  } catch {
    // Pages served over plain HTTP, as CI artifacts often are, have no clipboard API.
    const field = element("textarea", button.dataset.copy);
    button.after(field);
    field.select();
    const copied = document.execCommand("copy");
    field.remove();
    if (!copied) return window.prompt("Copy this flag:", button.dataset.copy);
  }
  button.dataset.label ??= button.textContent;
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = button.dataset.label), 1200);
}

function enableLayerTable(section) {
  const body = section.querySelector("tbody");
  const rows = [...body.rows];
  const search = section.querySelector("input");
  const precision = section.querySelector("select");
  const texts = rows.map((row) =>
    [...row.querySelectorAll("td:not(.number, .actions)")]
      .map((cell) => cell.textContent.toLowerCase())
      .join(" "),
  );

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/);
    rows.forEach((row, index) => {
      const otherPrecision = precision.value && row.dataset.precision !== precision.value;
      row.hidden = otherPrecision || !words.every((word) => texts[index].includes(word));
    });
    showCount(section, rows.filter((row) => !row.hidden).length, rows.length);
  }

  function sortBy(header) {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    section.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const byText = new Intl.Collator("en", { numeric: true }).compare;
    const compare = header.classList.contains("number") ? (a, b) => a - b : byText;
    const keyed = rows.map((row) => {
      const cell = row.cells[header.cellIndex];
      return { row, key: cell.dataset.value ?? cell.textContent };
    });
    // Empty cells go last in either direction.
    keyed.sort((a, b) => (a.key === "") - (b.key === "") || sign * compare(a.key, b.key));
    body.replaceChildren();
    for (const { row } of keyed) body.append(row);
  }

  search.addEventListener("input", filter);
  precision.addEventListener("change", filter);
  for (const button of section.querySelectorAll("th button")) {
    button.addEventListener("click", () => sortBy(button.parentElement));
  }
  filter();
}

function drawHistogram(card, { name, histogram, range }) {
  const { low, high, counts } = histogram;
  const [from, to] = range ?? [low, high];
  const left = Math.min(low, from);
  const right = Math.max(high, to);
  const x = (value) => PLOT.width * (right > left ? (value - left) / (right - left) : 0.5);
  const tallest = Math.log1p(Math.max(...counts));
  const paths = { kept: "", clipped: "" };
  const addBar = (kind, start, end, top) => {
    paths[kind] += `M${x(start)} ${PLOT.height}V${top}H${Math.max(x(end), x(start) + 1)}V${PLOT.height}z`;
  };
  counts.forEach((count, bin) => {
    if (!count) return;
    const start = low + ((high - low) * bin) / counts.length;
    const end = Math.min(high, low + ((high - low) * (bin + 1)) / counts.length);
    const top = PLOT.height * (1 - Math.log1p(count) / tallest);
    if (start < from) addBar("clipped", start, Math.min(end, from), top);
    if (end > to) addBar("clipped", Math.max(start, to), end, top);
    if (end >= from && start <= to) addBar("kept", Math.max(start, from), Math.min(end, to), top);
  });
  card.querySelector("svg").setAttribute("aria-label", `Histogram of ${name}`);
  card.querySelector(".kept").setAttribute("d", paths.kept);
  card.querySelector(".clipped").setAttribute("d", paths.clipped);
  if (range) {
    card.querySelector(".range").setAttribute("x", x(from));
    card.querySelector(".range").setAttribute("width", x(to) - x(from));
    const limits = `M${x(from)} 0V${PLOT.height}M${x(to)} 0V${PLOT.height}`;
    card.querySelector(".limits").setAttribute("d", limits);
  }
  card.querySelector(".axis").firstChild.textContent = format(left);
  card.querySelector(".axis").lastChild.textContent = format(right);
}

function describeTensor(tensor) {
  const span = (low, high) => `${format(low)} to ${format(high)}`;
  const batches = `${tensor.batches.toLocaleString("en")} batch${tensor.batches === 1 ? "" : "es"}`;
  const method = tensor.method ? ` (${tensor.method})` : "";
  return [
    ["Seen", tensor.min == null ? "no finite value" : span(tensor.min, tensor.max)],
    ["In", batches],
    ["Range", tensor.range && span(...tensor.range) + method],
    ["Clipped", tensor.clipped != null && formatShare(tensor.clipped)],
    ["Scale", tensor.scale != null && `${format(tensor.scale)}, zero point ${tensor.zero_point ?? 0}`],
    ["Not finite", tensor.non_finite > 0 && tensor.non_finite.toLocaleString("en")],
    ["Rescaled", tensor.rescaled_from && `from ${tensor.rescaled_from}`],
  ].filter(([, value]) => value);
}

// Cards are made only for the tensors on show, so a page with thousands opens at once.
function enableTensorCards(section) {
  const tensors = JSON.parse(section.querySelector("script").textContent);
  const template = section.querySelector("template").content.firstElementChild;
  const cards = section.querySelector(".cards");
  const search = section.querySelector("input");
  const order = section.querySelector("select");
  const more = section.querySelector(".more");
  const weights = {
    graph: () => 0,
    clipped: (tensor) => tensor.clipped ?? -1,
    width: (tensor) => tensor.max - tensor.min,
  };
  let chosen = [];

  function showMore(count) {
    const shown = cards.childElementCount;
    for (const tensor of chosen.slice(shown, shown + count)) {
      const card = template.cloneNode(true);
      card.querySelector("h3").textContent = tensor.name;
      for (const [label, value] of describeTensor(tensor)) {
        card.querySelector("dl").append(element("dt", label), element("dd", value));
      }
      if (tensor.histogram) drawHistogram(card, tensor);
      else card.querySelector("svg").remove();
      cards.append(card);
    }
    const left = chosen.length - cards.childElementCount;
    more.hidden = left === 0;
    more.textContent = `Show ${Math.min(left, CARDS_AT_A_TIME)} more`;
    showCount(section, cards.childElementCount, chosen.length);
  }

  function show(selection) {
    chosen = selection;
    cards.replaceChildren();
    showMore(CARDS_AT_FIRST);
  }

  function filter() {
    const wanted = search.value.trim().toLowerCase();
    const weight = weights[order.value];
    const matching = tensors.filter((tensor) => tensor.name.toLowerCase().includes(wanted));
    show(matching.sort((a, b) => weight(b) - weight(a)));
  }

  search.addEventListener("input", filter);
  order.addEventListener("change", filter);
  more.addEventListener("click", () => showMore(CARDS_AT_A_TIME));
  document.addEventListener("click", ({ target }) => {
    const tensor = tensors[target.dataset.tensor];
    if (!tensor) return;
    search.value = tensor.name;
    show([tensor]);
    section.scrollIntoView();
  });
  filter();
}

buildNavigation();
document.addEventListener("click", ({ target }) => target.dataset.copy && copy(target));
document.querySelectorAll("#layers").forEach(enableLayerTable);
document.querySelectorAll("#tensors").forEach(enableTensorCards);
