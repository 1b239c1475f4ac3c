const ROWS_AT_A_TIME = 200;

function enableLayerTable(section) {
  const body = section.querySelector("tbody");
  const rows = [...body.rows];
  const search = section.querySelector("input");
  const precision = section.querySelector("select");
  const first = Number(section.dataset.first);
  const textOf = (row) =>
    [...row.querySelectorAll("td:not(.number, .actions)")].map((cell) => cell.textContent);
  const texts = new Map(rows.map((row) => [row, textOf(row).join(" ").toLowerCase()]));
  let limit = first;

  function show(count) {
    limit = count;
    const words = search.value.toLowerCase().split(/\s+/);
    let matches = 0;
    for (const row of [...body.rows]) {
      const wanted =
        (!precision.value || row.dataset.precision === precision.value) &&
        words.every((word) => texts.get(row).includes(word));
      row.hidden = !wanted || ++matches > limit;
    }
    showCount(section, Math.min(matches, limit), matches, ROWS_AT_A_TIME);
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
    show(limit);
  }

  search.addEventListener("input", () => show(first));
  precision.addEventListener("change", () => show(first));
  section.querySelector(".more").addEventListener("click", () => show(limit + ROWS_AT_A_TIME));
  for (const button of section.querySelectorAll("th button")) {
    button.addEventListener("click", () => sortBy(button.parentElement));
  }
  show(first);
}

document.querySelectorAll("#layers").forEach(enableLayerTable);
