"use strict";
// Names from the model reach the page only through textContent, never as markup.

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function format(value, digits = 4) {
  if (value == null) return "n/a";
  const size = Math.abs(value);
  const isExtreme = size >= 1e6 || (size > 0 && size < 1e-4);
  return isExtreme ? value.toExponential(2) : String(Number(value.toPrecision(digits)));
}

function formatShare(share) {
  if (share > 0 && share < 1e-6) return "under 0.0001%";
  return `${Number((100 * share).toPrecision(2))}%`;
}

// Updates a section's "12 of 40" and its button for more.
function showCount(section, shown, total, step) {
  section.querySelector("output").textContent =
    `${shown.toLocaleString("en")} of ${total.toLocaleString("en")}`;
  const more = section.querySelector(".more");
  more.hidden = shown === total;
  more.textContent = `Show ${Math.min(total - shown, step)} more`;
}

function buildNavigation() {
  const linked = new Set();
  document.querySelectorAll("[data-menu]").forEach((section, index) => {
    const title = section.dataset.menu;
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

buildNavigation();
document.addEventListener("click", ({ target }) => target.dataset.copy && copy(target));
