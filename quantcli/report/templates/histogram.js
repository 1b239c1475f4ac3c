const PLOT = { width: 300, height: 80 }; // the viewBox in the card's template

function drawHistogram(card, { name, histogram, range }) {
  const { low, high, counts } = histogram;
  const [from, to] = range ?? [low, high];
  const left = Math.min(low, from);
  const right = Math.max(high, to);
  const x = (value) => PLOT.width * (right > left ? (value - left) / (right - left) : 0.5);
  const edge = (bin) => Math.min(high, low + ((high - low) * bin) / counts.length);
  const tallest = Math.log1p(Math.max(...counts));
  const paths = { kept: "", clipped: "" };
  const addBar = (kind, start, end, top) => {
    paths[kind] += `M${x(start)} ${PLOT.height}V${top}H${Math.max(x(end), x(start) + 1)}V${PLOT.height}z`;
  };
  counts.forEach((count, bin) => {
    if (!count) return;
    const [start, end] = [edge(bin), edge(bin + 1)];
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
  if (left < 0 && right > 0) {
    card.querySelector(".zero").setAttribute("d", `M${x(0)} ${PLOT.height}v5`);
  }
  const [first, readout, last] = card.querySelector(".axis").children;
  first.textContent = format(left);
  last.textContent = format(right);

  const total = counts.reduce((sum, count) => sum + count, 0);
  const plot = card.querySelector("svg");
  plot.addEventListener("pointerleave", () => (readout.textContent = ""));
  plot.addEventListener("pointermove", ({ clientX }) => {
    const box = plot.getBoundingClientRect();
    const value = left + ((right - left) * (clientX - box.left)) / box.width;
    const bin = Math.floor((counts.length * (value - low)) / (high - low));
    readout.textContent =
      bin in counts ? `${formatShare(counts[bin] / total)} near ${format(value, 2)}` : "";
  });
}
